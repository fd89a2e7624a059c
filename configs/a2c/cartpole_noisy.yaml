# Balance a pole through noisy sensors.
extends: a2c/cartpole
env: {observation_noise: 0.05}
