# Roll a ball to any goal in a U maze, by hindsight replay; needs the robotics extra.
total_steps: 60_000
env: {id: PointMaze_UMaze-v3, num_envs: 8}
algorithm:
  name: sac
  her: true
  normalize_rewards: false
  gamma: 0.99
  reward_scale: 0.1
  initial_temperature: 0.03
  target_entropy: -1.0
  learning_starts: 8_000
  n_step: 10
  rollout_steps: 8
  updates_per_rollout: 10
  batch_size: 128
  tau: 0.03
  lr: 3e-3
  lr_schedule: linear
network: {hidden: [64, 64], normalize_observations: true}
eval: {every_steps: 30_000}
