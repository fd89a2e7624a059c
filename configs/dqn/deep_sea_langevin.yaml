# Find the Deep Sea treasure by Langevin Monte Carlo on linear action values.
total_steps: 12_000
env: {id: lightning_rl/DeepSea-v0, kwargs: {size: 12}, num_envs: 2}
network: {hidden: [], normalize_observations: false}
eval: {episodes: 1, every_steps: 1_000}
algorithm:
  name: dqn
  normalize_rewards: false
  variant: langevin
  loss: squared
  max_grad_norm: null
  lr: 1.2
  sgld_a: 0
  sgld_s: 0.0015
  sgld_decay: 0.0006
  batch_size: 32
  rollout_steps: 5
  updates_per_rollout: 12
  target_every_steps: 10
  learning_starts: 0
  buffer_size: 20_000
