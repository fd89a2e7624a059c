# An ant that ranks staying upright, then leaving the origin, then saving energy (extra: mujoco).
extends: lexicographic_dqn/ant
env:
  reward: [reward_survive, {change_in_distance_from_origin: 20}, reward_ctrl]
algorithm: {slack: [0.5, 0.2, 0]}
