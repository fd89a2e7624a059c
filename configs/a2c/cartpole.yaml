# Balance a pole with one gradient step a rollout.
total_steps: 400_000
env: {id: CartPole-v1, num_envs: 32}
algorithm:
  name: a2c
  normalize_rewards: false
  gae_lambda: 0.95
  normalize_advantages: true
  reward_scale: 0.1
  rollout_steps: 16
  lr: 2e-3
  lr_schedule: linear
eval: {every_steps: 25_000}
network: {normalize_observations: false}
