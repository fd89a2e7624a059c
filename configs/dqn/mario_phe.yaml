# Four clients on Mario 1-1 explore by perturbed history, and average (extra: mario; Python 3.13).
extends: dqn/mario_federated
total_steps: 48_000
env: {kwargs: {movement: right}}
algorithm:
  variant: phe
  summed_loss: true
  reward_noise: 0.1
  weight_noise: 0.01
  weight_penalty: 1e-3
  redraw_every_steps: 512
  federation: {clients: 4}
