# Swing a pendulum up and hold it.
total_steps: 200_000
env: {id: Pendulum-v1, num_envs: 16}
algorithm:
  name: ppo
  gamma: 0.95
  gae_lambda: 0.9
  normalize_rewards: true
  rollout_steps: 128
  epochs: 10
  batch_size: 256
  lr: 2e-3
  lr_schedule: linear
network: {normalize_observations: true}
eval: {every_steps: 20_000}
