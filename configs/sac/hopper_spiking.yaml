# Make a one-legged robot hop, with a population-coded spiking actor (extra: mujoco).
total_steps: 300_000
env: {id: Hopper-v5, num_envs: 8}
algorithm:
  name: sac
  normalize_rewards: false
  n_step: 3
  initial_temperature: 0.2
  learning_starts: 5_000
  buffer_size: 180_000
  rollout_steps: 4
  updates_per_rollout: 8
  batch_size: 128
  tau: 0.02
  lr: 1e-3
  critic_lr: 1.5e-3
network:
  kind: spiking
  hidden: [64, 64]
  critic_hidden: [128, 128]
  normalize_observations: true
  spiking: {population_in: 10, population_out: 10}
eval: {every_steps: 20_000, episodes: 8}
