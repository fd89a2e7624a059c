# Balance a pole with a spiking Q-network, whose inputs are population coded.
extends: dqn/cartpole
total_steps: 80_000
algorithm: {gamma: 0.99, n_step: 5, lr: 3e-3}
network: {kind: spiking, hidden: [128], spiking: {population_in: 16, passes: 8}}
