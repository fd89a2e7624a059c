# Swing up 4,096 pendulums at once, as tensors on the training device.
total_steps: 5_000_000
env: {id: lightning_rl/TorchPendulum-v0, num_envs: 4096}
algorithm:
  name: ppo
  gamma: 0.97
  gae_lambda: 0.9
  normalize_rewards: true
  rollout_steps: 16
  epochs: 2
  batch_size: 8192
  lr: 8e-3
  lr_schedule: linear
network: {normalize_observations: true}
eval: {every_steps: 1_000_000, episodes: 100, num_envs: 100}
