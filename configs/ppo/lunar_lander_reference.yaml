# An untuned textbook PPO: whole episodes, Monte Carlo returns, SGD (extra: box2d).
total_steps: 5_000_000
env: {id: LunarLanderContinuous-v3, num_envs: 60, max_episode_steps: 500}
algorithm:
  name: ppo
  normalize_rewards: false
  whole_episodes: true
  gamma: 0.999
  gae_lambda: 1.0
  clip: 0.08
  entropy_weight: 0.01
  value_weight: 1.0
  epochs: 40
  batch_size: null
  optimizer: sgd
  lr: 1e-4
  critic_lr: 1e-3
  max_grad_norm: null
  max_grad_value: 0.08
  critic_max_grad_value: 0.1
  sigma: state
  tanh_mean: true
network: {hidden: [100, 100], critic_hidden: [100, 64], activation: relu, normalize_observations: false}
eval: {every_steps: 100_000}
