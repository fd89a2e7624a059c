# Make a four-legged ant walk (extra: mujoco).
total_steps: 1_000_000
env: {id: Ant-v5, num_envs: 8}
algorithm:
  name: td3
  normalize_rewards: false
  gamma: 0.98
  n_step: 3
  exploration_noise: 0.2
  learning_starts: 5_000
  buffer_size: 1_000_000
  rollout_steps: 4
  updates_per_rollout: 6
  batch_size: 256
  tau: 0.02
  lr: 3e-4
  critic_lr: 1e-3
network: {hidden: [128, 128], layer_norm: true, normalize_observations: false}
eval: {every_steps: 50_000, episodes: 10}
