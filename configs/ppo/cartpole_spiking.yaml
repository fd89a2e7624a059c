# Balance a pole with one layer of spiking neurons and a leaky readout.
total_steps: 150_000
env: {id: CartPole-v1, num_envs: 64}
algorithm:
  name: ppo
  normalize_rewards: false
  gamma: 0.98
  gae_lambda: 0.9
  reward_scale: 0.1
  rollout_steps: 32
  epochs: 5
  batch_size: 512
  lr: 3e-3
  lr_schedule: linear
network:
  normalize_observations: false
  kind: spiking
  hidden: [64]
  critic_hidden: [64, 64]
  readout: leaky
  input_range: {low: 0, high: [1, 1, 0.1, 1]}
  spiking: {slope: 5, rate_weight: 0.05}
eval: {every_steps: 25_000}
