# Four clients find the Deep Sea treasure with bootstrapped linear ensembles and randomised priors.
total_steps: 48_000
env: {id: lightning_rl/DeepSea-v0, kwargs: {size: 20}, num_envs: 2}
network: {hidden: [], normalize_observations: false}
eval: {episodes: 1, every_steps: 4_000}
algorithm:
  name: dqn
  normalize_rewards: false
  variant: bootstrapped
  members: 10
  prior_scale: 10
  mask_probability: 0.9
  loss: squared
  max_grad_norm: null
  lr: 0.01
  batch_size: 128
  rollout_steps: 4
  updates_per_rollout: 2
  target_every_steps: 8
  learning_starts: 0
  buffer_size: 20_000
  federation: {clients: 4, every_episodes: 2}
