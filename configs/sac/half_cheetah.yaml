# Make a two-legged cheetah run (extra: mujoco).
total_steps: 1_000_000
env: {id: HalfCheetah-v5, num_envs: 8}
algorithm:
  name: sac
  normalize_rewards: false
  gamma: 0.98
  initial_temperature: 0.2
  learning_starts: 5_000
  buffer_size: 1_000_000
  rollout_steps: 4
  updates_per_rollout: 6
  batch_size: 256
  tau: 0.02
  lr: 1.5e-3
network: {hidden: [128, 128], normalize_observations: true}
eval: {every_steps: 50_000, episodes: 4}
