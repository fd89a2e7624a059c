# Crowded mazes, rooms, warehouses and random maps; this trained the policy that `solve` uses.
total_steps: 200_000
env:
  num_envs: 8
  max_episode_steps: 96
  kwargs:
    agents: 48
    observation: moves
    lifelong: 0.15
    layouts:
      - {kind: maze, size: [17, 19, 21], density: [0.28, 0.34, 0.42]}
      - {kind: maze, size: [17, 19, 23, 29], density: [0.28, 0.34, 0.42]}
      - {kind: maze, size: [15, 16, 17, 20], density: [0.1, 0.33, 0.36]}
      - {kind: random, size: [16, 17, 18, 20, 28], density: [0.25, 0.3, 0.35]}
      - {kind: random, size: [15, 17, 20], density: [0.2, 0.3, 0.35]}
      - {kind: random, size: [10, 12, 14, 17, 24], density: [0.0, 0.15, 0.25]}
      - {kind: rooms, size: [14, 17, 20, 26]}
      - {kind: warehouse, size: [15, 18, 21, 29]}
algorithm:
  name: pico
  width: 48
  message_size: 8
  rounds: 4
  rollout_steps: 4
  priming_steps: 0
  imitation_probability: 0.0 # the policy always drives, and the one-step expert labels its states
  relabel_weight: 1.0
  rl_weight: 0.3
  valid_weight: 0.0
  blocking_weight: 0.1
  priority_label: right_of_way
  priority_weight: 0.1
  lr: 5e-3
  lr_decay_steps: 30_000
  anneal_fraction: 0.6
eval: {every_steps: 100_000, episodes: 50}
