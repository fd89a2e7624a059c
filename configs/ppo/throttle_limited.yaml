total_steps: 60_000
env: {id: lightning_rl/Throttle-v0}
algorithm:
  name: ppo
  cost_limit: 2.5
  normalize_rewards: false
  epochs: 10
  batch_size: 128
  lr: 6e-4
network: {normalize_observations: false}
eval: {every_steps: 5_000}
