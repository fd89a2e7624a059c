# Balance a pole with one layer of spiking neurons, at one gradient step a rollout.
total_steps: 400_000
env: {id: CartPole-v1, num_envs: 64}
algorithm:
  name: a2c
  normalize_rewards: false
  gae_lambda: 0.95
  normalize_advantages: true
  reward_scale: 0.1
  rollout_steps: 16
  lr: 5e-3
  lr_schedule: linear
network:
  normalize_observations: false
  kind: spiking
  hidden: [64]
  critic_hidden: [64, 64]
  readout: leaky
  input_range: {low: 0, high: [1, 1, 0.1, 1]}
  spiking: {slope: 5, rate_weight: 0.05}
eval: {every_steps: 50_000}
