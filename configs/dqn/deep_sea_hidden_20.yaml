# Find the treasure of Deep Sea 20 with a bootstrapped ensemble that has two hidden layers.
extends: dqn/deep_sea_50
total_steps: 30_000
env: {kwargs: {size: 20}}
network: {hidden: [50, 50]}
eval: {every_steps: 2_000}
algorithm:
  members: 10
  prior_scale: 0.15
  gamma: 0.99
  lr: 1e-3
  adam_betas: [0.9, 0.999]
  adam_eps: null
  prioritized: false
  batch_size: 128
  rollout_steps: 4
  # Defaults again for the inherited keys that are not read here.
  priority_correction: 0.4
