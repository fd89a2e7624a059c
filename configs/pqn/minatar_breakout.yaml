# Play MinAtar's Breakout with no replay. Needs the minatar extra.
total_steps: 500_000
env: {id: MinAtar/Breakout-v1, num_envs: 64}
network: {hidden: [128, 128], normalize_observations: false}
eval: {every_steps: 100_000}
algorithm:
  name: pqn
  normalize_rewards: false
  learn_scale: false
  q_lambda: 0.65
  rollout_steps: 32
  epochs: 2
  batch_size: 256
  lr: 2e-3
  epsilon_end: 0.05
  epsilon_fraction: 0.1
