# Find the largest treasure first, and only then the shortest way to it.
total_steps: 150_000
env: {id: deep-sea-treasure-concave-v0, num_envs: 64}
algorithm:
  name: lexicographic_dqn
  gamma: [0.95, 0.99]
  slack: [0.1, 0]
  reward_scale: 0.1
  learning_starts: 60_000  # a random walk reaches the largest treasure once in about 10,000 steps
  buffer_size: 150_000
  epsilon_end: 0.2
  prioritized: true
  priority_correction: 0
  dueling: false
  loss: squared
  lr: 0.3
  lr_schedule: linear
  rollout_steps: 4
  updates_per_rollout: 8
  target_every_steps: 256
network: {encoder: lightning_rl.nn.cells.OneHotCell, hidden: [], normalize_observations: false}  # a table
eval: {episodes: 1}  # nothing is left to chance
