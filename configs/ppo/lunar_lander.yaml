# Land on the moon with four discrete actions (extra: box2d).
extends: ppo/lunar_lander_continuous
total_steps: 600_000
env: {id: LunarLander-v3}
eval: {every_steps: 50_000, episodes: 20}
