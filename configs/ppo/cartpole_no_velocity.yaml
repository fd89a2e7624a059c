# Balance a pole seeing only its angle and the cart's place, with an LSTM to infer their speeds.
total_steps: 200_000
env:
  id: CartPole-v1
  num_envs: 32
  wrappers:
    - class_path: lightning_rl.envs.wrappers:KeepComponents
      init_args: {indices: [0, 2]}
algorithm:
  name: ppo
  gamma: 0.98
  gae_lambda: 0.8
  normalize_rewards: true
  rollout_steps: 32
  epochs: 8
  batch_size: 512
  lr: 4e-3
  lr_schedule: linear
network: {kind: lstm, hidden: [32], normalize_observations: true}
eval: {every_steps: 25_000}
