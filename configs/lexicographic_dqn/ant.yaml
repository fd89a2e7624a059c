# An ant that ranks going forward, then staying upright, then saving energy (extra: mujoco).
extends: branching_dqn/ant
env:
  reward: [{reward_forward: 5}, reward_survive, reward_ctrl]
algorithm: {name: lexicographic_dqn, slack: [1, 0.5, 0]}
