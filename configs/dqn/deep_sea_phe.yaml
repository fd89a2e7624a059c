# Find the Deep Sea treasure by perturbed-history exploration.
total_steps: 12_000
env: {id: lightning_rl/DeepSea-v0, kwargs: {size: 12}, num_envs: 4}
network: {hidden: [50, 50], normalize_observations: false}
eval: {episodes: 1, every_steps: 1_000}
algorithm:
  name: dqn
  normalize_rewards: false
  variant: phe
  summed_loss: false  # the penalty below is tuned against the mean loss
  members: 10
  weight_noise: 0.3
  weight_penalty: 1e-4
  loss: squared
  max_grad_norm: null
  batch_size: 64
  rollout_steps: 4
  updates_per_rollout: 4
  target_every_steps: 16
  learning_starts: 0
  buffer_size: 20_000
