# Swing a pendulum up and hold it.
total_steps: 500_000
env: {id: Pendulum-v1, num_envs: 32}
algorithm:
  name: a2c
  gamma: 0.95
  gae_lambda: 0.9
  normalize_rewards: true
  normalize_advantages: true
  rollout_steps: 8
  lr: 3e-3
  lr_schedule: linear
network: {normalize_observations: true}
eval: {every_steps: 50_000}
