# Land on the moon with two throttles (extra: box2d).
extends: ppo/lunar_lander
env: {id: LunarLanderContinuous-v3}
