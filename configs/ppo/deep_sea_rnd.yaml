# Find the one rewarded path of 65,536 by random network distillation.
total_steps: 150_000
env: {id: lightning_rl/DeepSea-v0, kwargs: {size: 16, cost: 0}}
algorithm: {name: ppo, bonus: rnd, normalize_rewards: auto}
network: {normalize_observations: auto}
