# The paper's full-size network, training mix and schedule; meant for a GPU.
total_steps: 10_000_000
env:
  num_envs: 8
  kwargs: {agents: 8, size: [10, 10, 15, 20], density: [0.0, 0.2, 0.3]}
algorithm:
  name: pico
  channels: [128, 256]
  convolutions: 3
  width: 512
  message_size: 128
  rollout_steps: 128
  priming_steps: 41_000 # about 2,500 episodes of the expert's
  expert_max_steps: 256
  expert_search_budget: 20_000
  expert_shorten_budget: 2_000
  gae_lambda: 1.0
  reward_scale: 1.0
  lr: 1e-4
  anneal_fraction: 0.0
  betas: [0.9, 0.999]
  max_grad_norm: 1000
eval: {every_steps: 100_000, episodes: 100}
