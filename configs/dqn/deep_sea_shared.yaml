# Four clients search Deep Sea 20, and pool their transitions when the determinant rule says so.
extends: dqn/deep_sea_50
total_steps: 12_000
env: {kwargs: {size: 20}, num_envs: 1}
eval: {every_steps: 2_000}
algorithm:
  members: 32
  adam_eps: 1e-4
  rollout_steps: 5
  updates_per_rollout: 2
  buffer_size: 20_000
  federation: {clients: 4, share: transitions, sync: determinant, every_episodes: 1, threshold: 130}
