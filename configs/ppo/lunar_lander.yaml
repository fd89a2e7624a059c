# Land on the moon with four discrete actions (extra: box2d).
total_steps: 999_000
env: {id: LunarLander-v3, num_envs: 32}
algorithm:
  name: ppo
  gamma: 0.999
  gae_lambda: 0.98
  entropy_weight: 0.01
  normalize_rewards: true
  rollout_steps: 128
  epochs: 4
  batch_size: 512
  lr: 2e-3
  lr_schedule: linear
network: {normalize_observations: true}
eval: {every_steps: 100_000}
