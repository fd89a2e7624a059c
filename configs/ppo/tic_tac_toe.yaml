# Self-play on PettingZoo's tic-tac-toe, with PPO's default settings.
total_steps: 500_000
env: {id: "pettingzoo.classic.tictactoe.tictactoe:raw_env"}
algorithm:
  name: ppo
  normalize_rewards: false
network: {normalize_observations: false}
