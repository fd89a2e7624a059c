# Walk the stock ant. Small torques come first, and the whole range from 250,000 steps (extra: mujoco).
total_steps: 1_000_000
env: {id: Ant-v5, num_envs: 32}
algorithm:
  name: branching_dqn
  normalize_rewards: false
  bins: 9
  initial_span: 0.25
  growth_steps: 250_000
  gamma: 0.98
  loss: squared
  n_step: 3
  reward_scale: 0.1
  lr: 1e-3
  lr_schedule: linear
  batch_size: 256
  rollout_steps: 4
  updates_per_rollout: 6
  learning_starts: 5_000
  buffer_size: 300_000
  target_every_steps: 1_600
  epsilon_steps: 20_000
  epsilon_end: 0.02
network: {hidden: [128, 128], layer_norm: true, normalize_observations: true}
eval: {every_steps: 50_000, episodes: 8}
