# Four clients, each on its own Mario level, average their networks (extra: mario; Python 3.13).
total_steps: 120_000
env:
  id: SuperMarioBros-1-1-v0
  num_envs: 1
  kwargs: {movement: right, patience: 240}
  pixels: {size: 60, sticky: 0.25}  # the CNN does under half the operations of the usual 84
algorithm:
  name: dqn
  loss: huber
  normalize_rewards: false
  variant: double
  members: 4
  dueling: true
  gamma: 0.9
  n_step: 4
  reward_scale: 0.04
  lr: 5e-4
  batch_size: 32
  rollout_steps: 16
  updates_per_rollout: 4
  learning_starts: 400
  buffer_size: 10_000
  target_every_steps: 256
  federation:
    every_steps: 64
    clients:
      - {id: SuperMarioBros-1-1-v0}
      - {id: SuperMarioBros-1-2-v0}
      - {id: SuperMarioBros-1-3-v0}
      - {id: SuperMarioBros-1-4-v0}
network: {hidden: [], cnn_layer_norm: true, normalize_observations: false}
eval: {every_steps: 20_000, episodes: 3, num_envs: 1}
