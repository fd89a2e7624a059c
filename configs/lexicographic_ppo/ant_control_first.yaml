# The stock ant, ranking saving energy above going forward (extra: mujoco).
extends: lexicographic_ppo/ant
env:
  reward: [reward_ctrl, reward_forward]
