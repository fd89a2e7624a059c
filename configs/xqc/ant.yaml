# Make a four-legged robot run in 100,000 steps (extra: mujoco).
total_steps: 100_000
env:
  id: Ant-v5
  num_envs: 2
  kwargs: {include_cfrc_ext_in_observation: false}  # the observation of Ant-v4
algorithm:
  name: xqc
  normalize_rewards: false
  initial_temperature: 0.001  # nearer to where it settles
  learning_starts: 5_000
  rollout_steps: 4
  updates_per_rollout: 8
network: {normalize_observations: false}
eval: {every_steps: 20_000, episodes: 5}
