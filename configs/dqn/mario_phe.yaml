# Four clients on Mario 1-1 explore by perturbed history, and average (extra: mario; Python 3.13).
extends: dqn/mario_federated
total_steps: 100_000
# The buttons, frames, reward scale and network are those of ppo/mario.
env: {kwargs: {movement: right}, pixels: {size: 60, sticky: 0.0}}
algorithm:
  variant: phe
  reward_scale: 0.04
  epsilon_steps: 10_000  # read only with another variant
  summed_loss: true
  reward_noise: 0.1
  weight_noise: 0.01
  weight_penalty: 1e-3
  redraw_every_steps: 512
  federation: {clients: 4}
network: {cnn_layer_norm: true}
eval: {episodes: 1}  # greedy episodes are all alike
