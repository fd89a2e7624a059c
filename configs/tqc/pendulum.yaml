# Swing a pendulum up and hold it, with truncated quantile critics.
extends: sac/pendulum
total_steps: 30_000
algorithm: {name: tqc, quantiles: 15, dropped_quantiles: 1}
