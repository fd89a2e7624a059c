# Find the treasure of Deep Sea 20 by Langevin Monte Carlo on the posterior of a table.
extends: dqn/deep_sea_50
total_steps: 40_000
env: {kwargs: {size: 20}, num_envs: 2}
eval: {every_steps: 4_000}
algorithm:
  variant: langevin
  summed_loss: true
  sgld_steps: 1
  sgld_s: 0.003
  sgld_decay: 3.6e-5  # a prior whose standard deviation is sgld_s / sqrt(sgld_decay) = 0.5
  gamma: 0.97
  lr: 0.01
  adam_eps: null
  prioritized: false
  batch_size: 1024
  # Defaults again for the inherited keys that are not read here.
  priority_correction: 0.4
  members: 10
  prior_scale: 3
  mask_probability: 0.5
