# Land a drone softly with spiking neurons, from any height up to two metres.
total_steps: 600_000
env:
  id: lightning_rl/DroneLanding-v0
  num_envs: 64
  max_episode_steps: 500
  kwargs: {start_height: [0.101, 2.0], graded_landings: true}
algorithm:
  name: ppo
  normalize_rewards: false
  gamma: 0.998
  gae_lambda: 0.95
  reward_scale: 0.02
  rollout_steps: 64
  epochs: 4
  batch_size: 1024
  lr: 4e-3
  lr_schedule: linear
network:
  normalize_observations: false
  kind: spiking
  hidden: [64]
  critic_hidden: [64, 64]
  input_range: {low: [0.1, 0], high: [0.3, 0.25]}
  spiking: {slope: 5}
eval: {every_steps: 75_000, max_episode_steps: 1000}
