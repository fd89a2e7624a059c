# Multi-agent path finding in a minute or two.
extends: pico/grid
total_steps: 100_000
algorithm: {priming_steps: 30_000}
eval: {every_steps: 50_000, episodes: 50}
