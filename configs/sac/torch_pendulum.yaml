# Swing up 1,024 pendulums at once, with the replay buffer on the training device too.
total_steps: 600_000
env: {id: lightning_rl/TorchPendulum-v0, num_envs: 1024}
algorithm:
  name: sac
  normalize_rewards: false
  reward_scale: 0.1
  initial_temperature: 0.1
  learning_starts: 20_000
  buffer_size: 500_000
  n_step: 3
  rollout_steps: 2
  updates_per_rollout: 6
  batch_size: 1024
  tau: 0.03
  lr: 3e-3
  lr_schedule: linear
network: {hidden: [64, 64], normalize_observations: false}
eval: {every_steps: 200_000, episodes: 100, num_envs: 100}
