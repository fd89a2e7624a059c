# Stock MiniGrid, with its mission, by default PPO and random network distillation.
total_steps: 300_000
env: {id: MiniGrid-DoorKey-6x6-v0}
algorithm: {name: ppo, bonus: rnd, normalize_rewards: auto}
network: {normalize_observations: auto}
eval: {every_steps: 100_000}
