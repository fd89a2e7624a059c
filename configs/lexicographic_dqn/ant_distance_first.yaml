# An ant that ranks leaving the origin, then staying upright, then saving energy (extra: mujoco).
extends: lexicographic_dqn/ant
env:
  reward: [{change_in_distance_from_origin: 20}, reward_survive, reward_ctrl]
algorithm: {slack: [0.2, 0.5, 0]}
