# Walk an ant away from the origin, paid distance + survival (extra: mujoco).
extends: branching_dqn/ant
env:
  reward:
    - {change_in_distance_from_origin: 20, reward_survive: 1}
