# Default PPO on a set of points, with one question an episode. The best return is 1.
total_steps: 40_000
env: {id: lightning_rl/NearestPoint-v0}
algorithm: {name: ppo, normalize_rewards: auto}
network: {normalize_observations: auto}
eval: {episodes: 200, num_envs: 100}
