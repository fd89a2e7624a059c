# Make a two-legged cheetah run (extra: mujoco).
total_steps: 1_000_000
env: {id: HalfCheetah-v5, num_envs: 16}
algorithm:
  name: ppo
  gamma: 0.98
  gae_lambda: 0.92
  normalize_rewards: true
  initial_sigma: 0.4
  rollout_steps: 128
  epochs: 8
  batch_size: 512
  lr: 1e-3
  lr_schedule: linear
network: {normalize_observations: true}
eval: {every_steps: 200_000, episodes: 4}
