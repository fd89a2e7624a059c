# Land on the moon with two throttles (extra: box2d).
total_steps: 150_000
env: {id: LunarLanderContinuous-v3, num_envs: 16}
algorithm:
  name: sac
  normalize_rewards: false
  gamma: 0.995
  reward_scale: 0.1
  initial_temperature: 0.05
  n_step: 10  # shorter ones often leave it hovering
  learning_starts: 4_000
  buffer_size: 150_000
  rollout_steps: 4
  updates_per_rollout: 10
  batch_size: 256
  tau: 0.02
  lr: 2e-3
  lr_schedule: linear
network: {hidden: [64, 64], normalize_observations: true}
eval: {every_steps: 30_000, episodes: 10}
