# Swing a pendulum up and hold it, from few steps.
total_steps: 20_000
env: {id: Pendulum-v1, num_envs: 8}
algorithm:
  name: sac
  normalize_rewards: false
  gamma: 0.99
  reward_scale: 0.1
  initial_temperature: 0.3
  learning_starts: 2_000
  n_step: 3
  rollout_steps: 4
  updates_per_rollout: 8
  batch_size: 128
  tau: 0.02
  lr: 3e-3
  lr_schedule: linear
network: {hidden: [64, 64], normalize_observations: false}
eval: {every_steps: 4_000}
