# Balance 4,096 poles at once, as tensors on the training device.
total_steps: 3_000_000
env: {id: lightning_rl/TorchCartPole-v0, num_envs: 4096}
algorithm:
  name: ppo
  normalize_rewards: true
  rollout_steps: 32
  epochs: 2
  batch_size: 8192
  lr: 5e-3
  lr_schedule: linear
network: {normalize_observations: false}
eval: {every_steps: 1_000_000, episodes: 100, num_envs: 100}
