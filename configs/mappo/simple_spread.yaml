# Three agents cover three landmarks without colliding. Needs the mpe extra.
total_steps: 4_500_000
env: {id: "mpe2.simple_spread_v4:parallel_env", num_envs: 200}
algorithm:
  name: mappo
  critic_input: observations # its state() is the same numbers, computed again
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
