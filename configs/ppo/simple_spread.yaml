# Independent PPO, at the settings of mappo/simple_spread. Needs the mpe extra.
total_steps: 4_500_000
env: {id: "mpe2.simple_spread_v4:parallel_env", num_envs: 200}
algorithm:
  name: ppo
  gamma: 0.9
  gae_lambda: 0.6
  normalize_rewards: false
  normalize_values: true
  rollout_steps: 25
  epochs: 2
  batch_size: 500
  lr: 3e-3
  lr_schedule: linear
  entropy_weight: 0.01
  max_grad_norm: 10
network: {hidden: [64, 64, 64], activation: silu, normalize_observations: true}
eval: {every_steps: 500_000, episodes: 100}
