# Land on the moon with dueling double DQN (needs the box2d extra).
total_steps: 400_000
env: {id: LunarLander-v3, num_envs: 16}
network: {hidden: [128, 128], normalize_observations: false}
eval: {every_steps: 40_000, episodes: 20}
algorithm:
  name: dqn
  normalize_rewards: false
  gamma: 0.995
  reward_scale: 0.05
  lr: 1.5e-3
  lr_schedule: linear
  n_step: 5
  dueling: true
  loss: squared
  batch_size: 128
  rollout_steps: 8
  updates_per_rollout: 12
  target_every_steps: 256
  epsilon_steps: 40_000
  epsilon_end: 0.02
