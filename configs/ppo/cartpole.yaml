# Balance a pole, in seconds.
total_steps: 80_000
env: {id: CartPole-v1, num_envs: 16}
algorithm:
  name: ppo
  normalize_rewards: true
  rollout_steps: 64
  epochs: 6
  batch_size: 256
  lr: 2e-3
  lr_schedule: linear
  clip_schedule: linear
network: {normalize_observations: false}
