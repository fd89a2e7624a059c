# PICO's own observation, with no cost-to-go and no features of neighbours, in about a minute.
extends: pico/quick
total_steps: 60_000
env:
  kwargs: {observation: paper}
