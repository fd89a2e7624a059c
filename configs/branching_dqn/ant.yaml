# Walk an ant forward, paid 5 x forward + survival + control (extra: mujoco).
total_steps: 100_000
env:
  id: Ant-v5
  num_envs: 32
  kwargs:
    include_cfrc_ext_in_observation: false
    healthy_z_range: [0.3, 1.0]  # by default, an ant on its back counts as healthy
  max_episode_steps: 500
  reward:  # in a list, so that a config that extends this one replaces it whole
    - {reward_forward: 5, reward_survive: 1, reward_ctrl: 1}
algorithm:
  name: branching_dqn
  normalize_rewards: false
  bins: 3
  bin_span: 0.25  # full torque throws the ant over
  gamma: 0.98  # with a shorter horizon, speed now is worth a fall later
  loss: squared
  n_step: 3
  reward_scale: 0.05
  lr: 1e-3
  lr_schedule: linear
  batch_size: 256
  rollout_steps: 4
  updates_per_rollout: 8
  learning_starts: 5_000
  target_every_steps: 1_600
  epsilon_steps: 20_000
network: {hidden: [128, 128], layer_norm: true, normalize_observations: true}
eval: {every_steps: 25_000, episodes: 8, max_episode_steps: 1000}
trainer:
  callbacks: [lightning_rl.training.paths.PathPlot]
