# Learn from the best of the swings that `collect --out swings` wrote. Needs the minari extra.
total_steps: 10_000
dataset: {path: swings}
env: {id: Pendulum-v1}
network: {normalize_observations: false}
eval: {every_steps: 2_500}
algorithm: {name: iql}
