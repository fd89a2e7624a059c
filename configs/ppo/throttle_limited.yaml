# The most reward within a limit on cost, on a bundled task whose best return is then 5.
total_steps: 60_000
env: {id: lightning_rl/Throttle-v0}
algorithm:
  name: ppo
  cost_limit: 2.5
  normalize_rewards: false
network: {normalize_observations: false}
eval: {every_steps: 5_000}
