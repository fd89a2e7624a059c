# A textbook PPO: whole episodes, Monte Carlo returns, SGD (extra: box2d).
total_steps: 1_000_000
env: {id: LunarLanderContinuous-v3, num_envs: 20, max_episode_steps: 500}
algorithm:
  name: ppo
  normalize_rewards: true
  whole_episodes: true
  gamma: 0.99
  gae_lambda: 1.0
  clip: 0.2
  entropy_weight: 0.01
  value_weight: 1.0
  epochs: 10
  batch_size: null
  optimizer: sgd
  lr: 5e-2
  critic_lr: 3e-2
  max_grad_norm: null
  max_grad_value: 0.08
  critic_max_grad_value: 0.1
  sigma: state
  tanh_mean: true
network: {hidden: [100, 100], critic_hidden: [100, 64], activation: relu, normalize_observations: true}
eval: {every_steps: 100_000}
