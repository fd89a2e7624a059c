# Four clients on Mario 1-1 explore by perturbed history, and average (extra: mario; Python 3.13).
extends: dqn/mario_federated
total_steps: 100_000
env: {pixels: {sticky: 0.0}}
algorithm:
  variant: phe
  summed_loss: true
  reward_noise: 0.1
  weight_noise: 0.01
  weight_penalty: 1e-3
  redraw_every_steps: 512
  federation: {clients: 4}
eval: {episodes: 1}  # greedy episodes are all alike
