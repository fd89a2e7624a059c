# Match 15 random bits, by hindsight replay at DQN's default settings, but for the loss.
total_steps: 100_000
env: {id: lightning_rl/BitFlipping-v0, kwargs: {bits: 15}}
algorithm: {name: dqn, loss: huber, her: true, normalize_rewards: false}
network: {normalize_observations: false}
