# Find the treasure of Deep Sea 50 with a bootstrapped ensemble of tables and randomised priors.
total_steps: 200_000
env: {id: lightning_rl/DeepSea-v0, kwargs: {size: 50}, num_envs: 4}
network: {hidden: [], normalize_observations: false}
eval: {episodes: 1, every_steps: 10_000}
algorithm:
  name: dqn
  normalize_rewards: false
  variant: bootstrapped
  one_hot: true
  members: 16
  prior_scale: 0.3
  mask_probability: 1
  gamma: 0.95
  loss: squared
  max_grad_norm: null
  # With no momentum and a large eps, an entry settles on its target and does not overshoot it.
  lr: 0.1
  adam_betas: [0, 0.999]
  adam_eps: 1.5e-4
  prioritized: true
  priority_correction: 0
  batch_size: 256
  rollout_steps: 10
  updates_per_rollout: 4
  target_every_steps: 1
  learning_starts: 0
  buffer_size: 200_000
