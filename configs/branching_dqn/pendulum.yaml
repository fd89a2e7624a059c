# Swing a pendulum up and hold it, choosing among five torques.
total_steps: 16_000
env: {id: Pendulum-v1, num_envs: 16}
algorithm:
  name: branching_dqn
  loss: huber
  normalize_rewards: false
  bins: 5
  gamma: 0.97
  n_step: 3
  reward_scale: 0.1
  lr: 3e-3
  lr_schedule: linear
  rollout_steps: 4
  updates_per_rollout: 8
  target_every_steps: 500
network: {normalize_observations: true}
