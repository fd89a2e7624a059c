# Four clients find the Deep Sea treasure with bootstrapped ensembles and randomised priors.
total_steps: 48_000
env: {id: lightning_rl/DeepSea-v0, kwargs: {size: 20}, num_envs: 4}
network: {hidden: [50, 50]}
eval: {episodes: 1, every_steps: 4_000}
algorithm:
  name: dqn
  variant: bootstrapped
  members: 10
  prior_scale: 5
  loss: squared
  max_grad_norm: null
  lr: 1e-3
  batch_size: 64
  rollout_steps: 4
  updates_per_rollout: 4
  target_every_steps: 16
  learning_starts: 0
  buffer_size: 20_000
  federation: {clients: 4, every_episodes: 1}
