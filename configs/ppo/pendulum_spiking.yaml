# Swing a pendulum up with spiking neurons; a leaky readout turns their spikes into a torque.
total_steps: 200_000
env: {id: Pendulum-v1, num_envs: 64}
algorithm:
  name: ppo
  gamma: 0.95
  gae_lambda: 0.9
  normalize_rewards: true
  rollout_steps: 32
  epochs: 8
  batch_size: 512
  lr: 4e-3
  lr_schedule: linear
network:
  normalize_observations: false
  kind: spiking
  hidden: [128]
  critic_hidden: [64, 64]
  readout: leaky
  input_range: {low: 0, high: [0.5, 0.5, 2]}
  spiking: {slope: 5}
eval: {every_steps: 40_000}
