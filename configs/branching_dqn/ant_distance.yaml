# Walk an ant away from the origin, paid for distance alone (extra: mujoco).
extends: branching_dqn/ant
env:
  reward:
    - {change_in_distance_from_origin: 20}
