# Balance a pole with one gradient step a rollout.
total_steps: 300_000
env: {id: CartPole-v1, num_envs: 32}
algorithm:
  name: a2c
  gamma: 0.98
  gae_lambda: 0.9
  reward_scale: 0.1
  rollout_steps: 8
  lr: 2e-3
  lr_schedule: linear
eval: {every_steps: 25_000}
