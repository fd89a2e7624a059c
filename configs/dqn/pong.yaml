# Atari Pong from pixels (extra: atari).
total_steps: 2_000_000
env:
  id: ALE/Pong-v5  # with pixels, stepped by ale-py's own vector env
  num_envs: 4
  pixels: {skip: 4, size: 84, stack: 4}
algorithm:
  name: dqn
  loss: huber
  normalize_rewards: false
  variant: double
  dueling: true
  gamma: 0.99
  n_step: 3
  reward_clip: 1.0
  lr: 1e-4
  batch_size: 32
  rollout_steps: 4
  updates_per_rollout: 4
  learning_starts: 10_000
  buffer_size: 100_000
  save_buffer: false
  target_every_steps: 2_000
  epsilon_steps: 150_000
  epsilon_end: 0.01
network: {hidden: [], normalize_observations: false}
eval: {every_steps: 100_000, episodes: 10, num_envs: 4}
