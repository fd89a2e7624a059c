# Land a drone softly from its height alone: the membranes must infer the speed.
extends: ppo/drone_spiking
total_steps: 2_500_000
env: {kwargs: {observe_velocity: critic, log_scale: true}}
algorithm: {gamma: 0.995, gae_lambda: 0.9, lr: 3e-3, entropy_weight: 0.002}
network:
  input_range: null
  # Each input neuron fires at its own height. The slower the drone, the longer that neuron charges
  # the hidden membranes.
  spiking: {population_in: 192, fields: fixed, beta: 0.9, leak: per_neuron, reset: subtract}
  readout: {kind: leaky, beta: 0.7}
eval: {every_steps: 500_000}
