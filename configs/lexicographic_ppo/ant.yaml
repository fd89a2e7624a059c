# The stock ant, ranking going forward above staying up on little energy (extra: mujoco).
extends: ppo/ant
total_steps: 500_000
env:
  max_episode_steps: 200
  reward: [reward_forward, {reward_ctrl: 1, reward_survive: 1}]
algorithm: {name: lexicographic_ppo, entropy_weight: 0, relative_slack: 0.15, stage_shares: [2, 1]}
eval: {max_episode_steps: 1000}
