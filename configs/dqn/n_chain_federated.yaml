# Four clients walk a chain of 25 states by perturbed history, averaging ever more rarely.
total_steps: 24_000
env: {id: lightning_rl/NChain-v0, kwargs: {size: 25}, num_envs: 2}
network: {hidden: [32, 32], normalize_observations: false}
eval: {episodes: 1, every_steps: 2_000}
algorithm:
  name: dqn
  normalize_rewards: false
  variant: phe
  summed_loss: false  # the penalty below is tuned against the mean loss
  members: 4
  weight_noise: 0.3
  weight_penalty: 1e-4
  loss: squared
  lr: 3e-3
  batch_size: 32
  rollout_steps: 8
  updates_per_rollout: 2
  target_every_steps: 16
  learning_starts: 0
  buffer_size: 10_000
  federation: {clients: 4, sync: exponential, every_episodes: 2}
