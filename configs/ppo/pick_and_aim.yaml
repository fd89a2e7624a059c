# A discrete and a continuous action at once, on a bundled task whose best return is 10.
total_steps: 40_000
env: {id: lightning_rl/PickAndAim-v0}
algorithm:
  name: ppo
  normalize_rewards: false
  gamma: 0.5
  lr: 2e-3
  lr_schedule: linear
network: {normalize_observations: false}
