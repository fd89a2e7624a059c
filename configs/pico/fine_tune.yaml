# The shipped policy, tuned for your map: add env.kwargs.maps=my.map and env.kwargs.agents=N.
init_from: pico/shipped
total_steps: 80_000
env:
  num_envs: 4
  max_episode_steps: 128
  kwargs: {agents: 64, observation: moves, layouts: []}
algorithm:
  name: pico
  width: 48
  message_size: 8
  rounds: 4
  rollout_steps: 4
  priming_steps: 0
  imitation_probability: 0.0
  relabel_weight: 1.0
  rl_weight: 0.6
  valid_weight: 0.0
  blocking_weight: 0.1
  priority_label: right_of_way
  priority_weight: 0.1
  lr: 1e-3
eval: {every_steps: 40_000, episodes: 20}
