# Swing a pendulum up and hold it, with truncated quantile critics.
extends: sac/pendulum
algorithm: {name: tqc, quantiles: 15, dropped_quantiles: 1}
