total_steps: 150_000
env: {id: MountainCar-v0}
algorithm:
  name: ppo
  bonus: rnd
  normalize_rewards: {baseline: -100}  # the value of never arriving, so only arriving is rewarded
  epochs: 10
  batch_size: 128
  lr: 6e-4
network: {normalize_observations: true}
