# Find the Deep Sea treasure by Langevin Monte Carlo on linear action values.
extends: dqn/deep_sea_langevin_20
total_steps: 24_000
env: {kwargs: {size: 12}}
eval: {every_steps: 1_000}
algorithm: {one_hot: false}
