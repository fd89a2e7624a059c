# The stock ant, ranking staying up on little energy above going forward (extra: mujoco).
extends: lexicographic_ppo/ant
env:
  reward: [{reward_ctrl: 1, reward_survive: 1}, reward_forward]
