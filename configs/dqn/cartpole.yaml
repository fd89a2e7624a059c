# Balance a pole with double DQN and ten-step returns.
total_steps: 100_000
env: {id: CartPole-v1, num_envs: 8}
network: {normalize_observations: true}
eval: {every_steps: 5_000}
algorithm:
  name: dqn
  normalize_rewards: false
  lr: 2e-3
  lr_schedule: linear
  n_step: 10
  gamma: 0.995
  loss: squared
  dueling: true
  batch_size: 128
  rollout_steps: 16
  updates_per_rollout: 6
  target_every_steps: 256
  epsilon_steps: 15_000
