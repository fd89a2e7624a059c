# Swing a pendulum up and hold it.
total_steps: 400_000
env: {id: Pendulum-v1, num_envs: 32}
algorithm:
  name: a2c
  gamma: 0.9
  gae_lambda: 0.9
  normalize_rewards: true
  rollout_steps: 8
  lr: 3e-3
  lr_schedule: linear
  tanh_mean: true  # an unbounded mean drifts past the torque limit, where no sample differs
  initial_sigma: 0.5
network: {activation: relu, normalize_observations: true}
eval: {every_steps: 50_000}
