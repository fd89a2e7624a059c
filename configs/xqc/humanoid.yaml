# Make a humanoid walk in 100,000 steps (extra: mujoco).
total_steps: 100_000
env: {id: Humanoid-v5, num_envs: 2}
algorithm:
  name: xqc
  normalize_rewards: false
  learning_starts: 5_000
  rollout_steps: 4
  updates_per_rollout: 8
network: {normalize_observations: false}
eval: {every_steps: 20_000, episodes: 5}
