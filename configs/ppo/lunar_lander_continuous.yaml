# Land on the moon with two throttles (extra: box2d).
total_steps: 1_500_000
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
eval: {every_steps: 250_000, episodes: 30}
network: {normalize_observations: false}
