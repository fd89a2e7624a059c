# An ant that ranks staying upright, then going forward, then saving energy (extra: mujoco).
extends: lexicographic_dqn/ant
env:
  reward: [reward_survive, {reward_forward: 5}, reward_ctrl]
algorithm: {slack: [0.5, 1, 0]}
