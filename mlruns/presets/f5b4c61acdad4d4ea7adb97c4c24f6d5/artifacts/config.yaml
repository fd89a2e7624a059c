seed: 1
total_steps: 40000
threads: 1
fast_path: true
init_from: null
dataset: null
algorithm:
  name: ppo
  gamma: 0.5
  normalize_rewards: false
  reward_scale: 1.0
  reward_clip: null
  bonus: null
  gae_lambda: 0.95
  entropy_weight: 0.0
  value_weight: 0.5
  normalize_advantages: true
  normalize_values: false
  agent_id: true
  rollout_steps: 128
  whole_episodes: false
  weighting: steps
  warmup_steps: 0
  optimizer: adam
  lr: 0.002
  critic_lr: null
  lr_schedule: linear
  betas:
  - 0.9
  - 0.999
  max_grad_norm: 0.5
  max_grad_value: null
  critic_max_grad_value: null
  sigma: learned
  initial_sigma: 1.0
  tanh_mean: false
  histograms: false
  compile: false
  epochs: 10
  batch_size: 128
  clip: 0.2
  clip_schedule: constant
  value_clip: null
  max_kl: null
  cost_limit: null
network:
  kind: mlp
  hidden:
  - 64
  - 64
  critic_hidden: null
  activation: tanh
  layer_norm: false
  encoder: auto
  shared: null
  dense_critic: null
  readout:
    kind: linear
    beta: 0.25
    leak: per_neuron
  spiking:
    beta: 0.5
    leak: per_layer
    reset: zero
    surrogate: fast_sigmoid
    slope: null
    passes: 1
    memory: true
    population_in: null
    population_out: null
    rate_weight: 0.0
    target_rate: 0.0
  normalize_observations: false
  input_range: null
  class_path: null
  init_args: {}
env:
  id: lightning_rl/PickAndAim-v0
  num_envs: 8
  kwargs: {}
  wrappers: []
  pixels: null
  reward: []
  max_episode_steps: null
  observation_noise: 0.0
  action_bounds: null
  use_action_mask: true
  info_keys: []
  schedule: {}
  vectorization: auto
  vmas_agents: joint
  workers: null
  step_timeout: null
eval:
  every_steps: 10000
  episodes: 20
  num_envs: 20
  greedy: auto
  max_episode_steps: null
  observation_noise: null
  env: {}
  seed: null
checkpoint:
  dir: null
  every_steps: null
  every_seconds: 300.0
  stop_seconds: 15.0
tracking:
  enabled: true
  uri: null
  experiment: presets
  run_name: null
  tags: {}
  log_every_steps: null
  episodes_csv: false
trainer:
  accelerator: auto
  devices: 1
