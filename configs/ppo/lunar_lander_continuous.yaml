# Land on the moon with two throttles (extra: box2d).
extends: ppo/lunar_lander
total_steps: 500_000
env: {id: LunarLanderContinuous-v3}
algorithm: {entropy_weight: 0.0}
