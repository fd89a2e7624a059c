# Balance a pole, in seconds.
total_steps: 80_000
env: {id: CartPole-v1, num_envs: 16}
algorithm:
  name: ppo
  gamma: 0.98
  gae_lambda: 0.8
  rollout_steps: 32
  epochs: 10
  batch_size: 256
  lr: 1e-3
  lr_schedule: linear
