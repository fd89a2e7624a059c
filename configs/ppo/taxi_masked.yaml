# Carry a passenger across a grid, choosing only among the actions that the env's mask allows.
total_steps: 150_000
env: {id: Taxi-v4, num_envs: 32}
algorithm:
  name: ppo
  normalize_rewards: false
  gamma: 0.95
  gae_lambda: 0.8
  entropy_weight: 0.1
  reward_scale: 0.1
  rollout_steps: 64
  epochs: 4
  batch_size: 512
  lr: 5e-3
  lr_schedule: linear
network: {hidden: [64], normalize_observations: false}
eval: {every_steps: 50_000, episodes: 100, num_envs: 50}
