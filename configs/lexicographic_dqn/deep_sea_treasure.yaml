# Find the largest treasure first, and only then the shortest way to it.
total_steps: 150_000
env: {id: deep-sea-treasure-concave-v0, num_envs: 64}
algorithm:
  name: lexicographic_dqn
  slack: [0.1, 0]
  relative_slack: [0.05, 0]  # admits a wasted step, which costs 1%, but no smaller treasure
  reward_scale: 0.1
  # A random walk reaches the largest treasure about once in 10,000 steps.
  epsilon_end: 0.3
  epsilon_steps: 150_000
  prioritized: true
  loss: squared
  lr: 3e-3
  lr_schedule: linear
  rollout_steps: 4
  updates_per_rollout: 8
  learning_starts: 30_000
  buffer_size: 150_000
  target_every_steps: 1_000
network: {layer_norm: true, normalize_observations: true}
eval: {episodes: 1}  # nothing is left to chance
