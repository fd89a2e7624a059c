# Land on the moon with two throttles (extra: box2d).
total_steps: 500_000
env: {id: LunarLanderContinuous-v3, num_envs: 16}
algorithm:
  name: ppo
  normalize_rewards: false
  gamma: 0.995
  gae_lambda: 0.98
  entropy_weight: 0.01
  reward_scale: 0.05
  rollout_steps: 512
  epochs: 6
  batch_size: 256
  lr: 1.5e-3
  lr_schedule: linear
eval: {every_steps: 50_000}
network: {normalize_observations: false}
