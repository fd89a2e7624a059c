# Reach the flag of Super Mario Bros. 1-1 from pixels (extra: mario; Python 3.13).
total_steps: 650_000
env:
  id: SuperMarioBros-1-1-v0
  num_envs: 8
  kwargs: {movement: right, patience: 240}
  pixels: {size: 60}  # an update costs less than half as much as with the usual 84
algorithm:
  name: ppo
  normalize_rewards: false
  reward_scale: 0.04
  gamma: 0.9
  gae_lambda: 0.95
  rollout_steps: 128
  epochs: 6
  batch_size: 128
  lr: 3e-4
  lr_schedule: linear
  entropy_weight: 0.01
network: {hidden: [], cnn_layer_norm: true, normalize_observations: false}
eval: {every_steps: 100_000, episodes: 5, num_envs: 1, greedy: false}
