# Balance a pole by Q-learning with no replay and no target network.
total_steps: 150_000
env: {id: CartPole-v1, num_envs: 16}
network: {normalize_observations: false}
eval: {every_steps: 15_000}
algorithm: {name: pqn, normalize_rewards: false}
