# Balance a pole, learning quantiles of the return.
extends: dqn/cartpole
algorithm: {quantiles: 10}
