# An ant that ranks saving energy, then leaving the origin, then staying upright (extra: mujoco).
extends: lexicographic_dqn/ant
env:
  reward: [reward_ctrl, {change_in_distance_from_origin: 20}, reward_survive]
algorithm: {slack: [0.05, 0.2, 0]}
