# Multi-agent path finding on small, crowded grids, from LaCAM's plans and from reward.
total_steps: 750_000
env:
  num_envs: 16
  kwargs: {agents: 16, size: [8, 10, 12, 16], density: [0.0, 0.25, 0.35]}
algorithm:
  name: pico
  priming_steps: 200_000
  rl_weight: 0.5
  lr_decay_steps: 300_000
  anneal_fraction: 0.35
eval: {every_steps: 250_000, episodes: 100}
