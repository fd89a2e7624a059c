# Find the treasure of Deep Sea 30 by perturbed history, with each member a posterior sample.
extends: dqn/deep_sea_50
total_steps: 75_000
env: {kwargs: {size: 30}, num_envs: 2}
eval: {every_steps: 5_000}
algorithm:
  variant: phe
  members: 4
  summed_loss: true
  reward_noise: 0.003
  weight_noise: 1
  weight_penalty: 9e-6  # (reward_noise / weight_noise)^2
  redraw_every_steps: 2_000
  gamma: 0.96
  lr: 0.01
  adam_eps: null
  # Defaults again for the inherited keys that are not read here.
  prior_scale: 3
  mask_probability: 0.5
