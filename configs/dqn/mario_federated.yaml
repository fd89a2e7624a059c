# Four clients, each on its own Mario level, average their networks (extra: mario; Python 3.13).
total_steps: 120_000
env:
  id: SuperMarioBros-1-1-v0
  num_envs: 1
  kwargs: {movement: simple, patience: 240}
  # 52 pixels, not the usual 84, make an update four times cheaper on a CPU.
  pixels: {size: 52, sticky: 0.25}
algorithm:
  name: dqn
  loss: huber
  normalize_rewards: false
  variant: double
  members: 4
  dueling: true
  gamma: 0.9
  n_step: 4
  reward_scale: 0.05
  lr: 5e-4
  batch_size: 32
  rollout_steps: 16
  updates_per_rollout: 4
  learning_starts: 400
  buffer_size: 10_000
  target_every_steps: 256
  epsilon_steps: 4_000
  federation:
    every_steps: 64
    clients:
      - {id: SuperMarioBros-1-1-v0}
      - {id: SuperMarioBros-1-2-v0}
      - {id: SuperMarioBros-1-3-v0}
      - {id: SuperMarioBros-1-4-v0}
network: {hidden: [], normalize_observations: false}
eval: {every_steps: 20_000, episodes: 3, num_envs: 1}
