# Default PPO on a graph in which only the edges decide the answer. The best return is 1.
total_steps: 16_000
env: {id: lightning_rl/Reachable-v0}
algorithm: {name: ppo, normalize_rewards: auto}
network: {normalize_observations: auto}
eval: {episodes: 200, num_envs: 100, every_steps: 4_000}
