# Reach MountainCar's goal, exploring by random network distillation.
total_steps: 150_000
env: {id: MountainCar-v0}
algorithm:
  name: ppo
  bonus: rnd
  normalize_rewards: {baseline: -100}  # the value of never arriving, so only arriving is rewarded
network: {normalize_observations: true}
