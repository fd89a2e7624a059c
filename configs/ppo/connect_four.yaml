# Self-play on PettingZoo's Connect Four, long enough to beat random play but not a search.
total_steps: 250_000
env: {id: "pettingzoo.classic.connect_four.connect_four:raw_env", num_envs: 32}
algorithm:
  name: ppo
  normalize_rewards: false
  rollout_steps: 64
  batch_size: 256
  epochs: 4
  lr: 1.5e-3
  lr_schedule: linear
  gae_lambda: 0.8
  gamma: 0.9
  random_opponents: 0.4
  game_entropy_weight: 0.05
network: {hidden: [256, 128], activation: relu, normalize_observations: false}
eval: {every_steps: 50_000, episodes: 100}
