# Balance a pole with one layer of spiking neurons.
total_steps: 400_000
env: {id: CartPole-v1, num_envs: 64}
algorithm:
  name: a2c
  gamma: 0.98
  gae_lambda: 0.9
  reward_scale: 0.1
  rollout_steps: 16
  lr: 3e-3
  lr_schedule: linear
network:
  kind: spiking
  hidden: [128]
  critic_hidden: [64, 64]
  input_range: {low: 0, high: [1, 1, 0.1, 1]}
  spiking: {slope: 5, rate_weight: 0.01}
eval: {every_steps: 50_000}
