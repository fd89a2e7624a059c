# The words of docs/config-keys.md. After a change here or to a key, run python scripts/config_keys.py
introduction: |
  # Config keys

  Every key of a config. Counts of steps and environments are summed over all devices.
  [Configuration](configuration.md) explains files, overrides and spellings.

  `python scripts/config_keys.py` writes this page from the code and from `scripts/config_keys.yaml`.
other_rows: |
  | `extends` | text or a list | | Files or presets to [inherit from](configuration.md#sources-and-their-order) |
trainer_and_algorithm: |
  ## `trainer`

  These are the arguments of Lightning's `Trainer`: `accelerator` (by default `auto`), `devices` (by default `1`),
  `num_nodes`, `callbacks` and so on. `strategy` is `auto` or a plain DDP strategy, and
  [`precision`](extending.md#lightning) is `32`, `64-true`, `bf16-mixed` or `bf16-true`. An argument that one of
  our keys replaces, such as `max_steps` or `gradient_clip_val`, is refused with the key to use instead.

  ## `algorithm`

  `algorithm.name` chooses a built-in algorithm, and `algorithm: ppo` is short for it. `algorithm.class_path`
  names your own instead. An algorithm has the keys of each of its tables. Where two give a default, the later wins.

# For a class of settings that several algorithms build on. Others take their algorithm's name.
titles:
  OnPolicySettings: On-policy
  OffPolicySettings: Off-policy
  QSettings: Q-learning
  CriticSettings: Continuous control
  OfflineSettings: Offline

classes:
  _TopLevel:
    seed: Every random stream of the run derives from it
    total_steps: Environment steps to train for, or updates with `bc` and `iql`
    threads: Torch's CPU threads in each process. `null` is 1 up to 500,000 parameters, and above that torch's default split over the machine's processes
    fast_path: Use the [fast path](fast-path.md)
    init_from: A checkpoint or run id to [fine-tune](fine-tuning.md) from
    dataset: "[Recorded episodes](offline.md) to learn from, or to fill a replay buffer with. `dataset: swings` is short for its `path`"
  DatasetConfig:
    path: A Minari dataset's folder, or the id of one in Minari's local store

  EnvConfig:
    id: "A Gymnasium id, `module:Id`, `module:callable` or `path/to/file.py:callable`. `env: CartPole-v1` is short for it. A callable with a `num_envs` parameter gives a [vector environment](batched-environments.md). With `bc` and `iql` it defaults to the dataset's, and `none` is no environment"
    num_envs: Copies stepped together, split evenly over the devices
    kwargs: Arguments of the environment
    wrappers: "[Plug-ins](configuration.md#plug-ins) put around each copy, innermost first"
    pixels: The [pixel pipeline](pixels.md). `{}` turns it on with its defaults
    reward: "[Weighted `info` keys](lexicographic.md) to pay in place of the environment's reward: one objective, or a ranked list"
    max_episode_steps: A time limit, in place of the registered one
    observation_noise: Standard deviation of Gaussian noise added to a float `Box` observation
    use_action_mask: Obey an [action mask](action-masks.md) where the environment gives one
    info_keys: Keys of `info` to [log for each episode](curricula.md#logging-your-own-numbers)
    schedule: Attributes of the environment to [change during training](curricula.md#a-schedule), each with its `[step, value]` pairs
    vectorization: "[How the copies are stepped](environments.md#stepping-many-at-once)"
    workers: Processes for each device with `subprocess`, or Atari's threads. `null` is one for each core
    step_timeout: Seconds after which a step or reset that hangs [stops the run](environments.md#when-an-environment-fails)
    vmas_agents: In a VMAS scenario, one policy moves the whole team, or [each agent acts on its own](multi-agent.md). It has no effect on other environments
  PixelsConfig:
    skip: Frames for which an action is held. Their rewards are summed
    grey: One channel a frame, in place of three
    size: The side of the square frame
    stack: Frames in an observation, oldest first
    sticky: The chance that a frame repeats the last frame's action. `null` is the Atari id's own, and otherwise 0

  NetworkConfig:
    kind: "The type of the hidden layers: dense, [recurrent](recurrent.md) or [spiking](spiking.md)"
    hidden: The widths of the hidden layers
    critic_hidden: The critic's widths, if they differ
    activation: The function after each dense hidden layer
    layer_norm: Layer normalisation before each activation
    encoder: "`auto` sends images through a CNN and flattens the rest, `mlp` flattens everything, and `cnn` treats any part of 2 to 4 axes as an image"
    shared: Whether actor and critic share their encoder and hidden layers. `null` shares them for images, unless `critic_hidden` is set
    dense_critic: Gives the critic dense layers and a linear readout of its own. `null` is `true` for a spiking actor that shares no layers, and for a critic with an observation of its own
    readout: "The last layer. `readout: leaky` is short for its `kind`"
    spiking: "The neurons of `kind: spiking`"
    normalize_observations: "[Standardise](normalization.md) observations by running statistics, which are saved with the agent. `auto` does if the units call for it, and `vectors` does so for `Box` parts only"
    input_range: Observations enter as `(x - low) / (high - low)`, unclipped
    class_path: Your own module in place of the hidden layers
    init_args: The arguments of that module
  ReadoutConfig:
    kind: A linear layer, or one that feeds leaky integrators
    beta: The share of its value that an integrator keeps each step, at first
    leak: Whether `beta` is fixed, or learned for the layer or for each neuron
  SpikingConfig:
    beta: The share of its potential that a membrane keeps each update, at first
    leak: Whether `beta` is fixed, or learned for each layer or for each neuron
    reset: After a spike, the potential is set to zero or loses the threshold
    surrogate: The function whose derivative stands in for that of a spike
    slope: The surrogate's steepness. `null` is 25, or 2 for `arctan`
    passes: Updates of the hidden layers for each observation
    memory: "`false` starts each observation from zero membranes and reads firing rates. It is the default for algorithms that replay single steps. `passes` and `slope` then default to 5"
    population_in: Neurons that encode each input, through learned Gaussian fields
    population_out: Neurons of a last spiking layer for each output
    rate_weight: Adds `rate_weight * abs(rate - target_rate)`, averaged over the actor's neurons, to the loss
    target_rate: The firing rate that this penalty aims for
  InputRange:
    low: The value that enters as 0. One number, or one for each component
    high: The value that enters as 1. One number, or one for each component

  EvalConfig:
    every_steps: Environment steps between evaluations
    episodes: Episodes in each evaluation. `0` turns evaluation off
    num_envs: The most episodes played at once on each device
    greedy: Take the policy's best action. `false` samples
    max_episode_steps: A time limit for evaluation. `null` is training's, or 10,000 if there is none (on Atari, 108,000 frames)
    observation_noise: Noise for evaluation. `null` is `env.observation_noise`
    env: "Any keys of `env`, laid over training's: a [held-out environment](evaluation.md#a-held-out-environment)"
    seed: Gives every run [the same episodes](evaluation.md#common-episodes). `null` gives each `seed` its own

  CheckpointConfig:
    dir: The folder for `last.ckpt` and `best.ckpt`. `null` is among the run's artifacts. One that holds another run is refused
    every_steps: Environment steps between saves. A run is also saved at each evaluation and when it stops
    every_seconds: Seconds between saves. `null` turns the timer off
    stop_seconds: How long environments may go on after [SIGTERM or Ctrl-C](reliability.md#stopping-and-resuming). `null` is no limit

  TrackingConfig:
    enabled: Record the run in [MLflow](tracking.md). Checkpoints are written either way
    uri: The store. `null` is `MLFLOW_TRACKING_URI`, or else `sqlite:///mlflow.db`
    experiment: The experiment, which is created if need be. `null` is the one that MLflow's variables name, or else `lightning_rl`
    run_name: "`null` makes one from the algorithm, environment, seed, last config file and overrides"
    tags: Your own tags, as in `tracking.tags.idea=wider`
    log_every_steps: Environment steps between training metrics. `null` is 1% of `total_steps`, at most 10,000
    episodes_csv: Write a CSV file with a row for each episode

  OnPolicySettings:
    gamma: &gamma The discount
    gae_lambda: &gae The lambda of generalised advantage estimation. 0 gives one-step errors, and 1 Monte Carlo returns
    entropy_weight: &entropy Weight of the bonus for the policy's entropy
    value_weight: &value Weight of the value loss
    normalize_advantages: Standardise the advantages over each batch
    normalize_values: The critic learns returns standardised by their running mean and deviation
    agent_id: In a [multi-agent environment](multi-agent.md), show each agent a one-hot id, so that agents with shared weights can take different roles
    rollout_steps: &rollout Steps of each environment in a rollout
    whole_episodes: Each environment plays [one episode a rollout](a2c.md#whole-episodes) instead
    weighting: With whole episodes, whether all steps or all episodes count alike
    warmup_steps: An episode's first steps are left out of the loss, but not of the returns. It must be below the time limit
    normalize_rewards: Divide rewards by the running deviation of the discounted return. `auto` does [if the units call for it](normalization.md)
    reward_scale: &scale Multiplies the rewards that are learned from, after clipping and normalising. Logged returns stay raw
    reward_clip: &clip Learn from rewards clipped to plus or minus this
    optimizer: The optimiser of actor and critic
    lr: &lr The learning rate
    critic_lr: Gives the critic an optimiser of its own, at this rate. Shared layers stay with the actor's
    lr_schedule: &schedule "`linear` takes the learning rates to zero at `total_steps`"
    betas: &betas The decay rates of Adam's two moments
    max_grad_norm: &norm The limit on the norm of each optimiser's gradient
    max_grad_value: The limit on each element of the gradient
    critic_max_grad_value: The same for the critic's optimiser. It needs `critic_lr`
    sigma: "Of a Gaussian policy: `learned` (one for each dimension), `state` (a network output in (0, 1)) or a fixed number"
    initial_sigma: Where a learned sigma starts
    tanh_mean: Keep the Gaussian's mean within the action bounds
    histograms: Log percentiles of weights, gradients, means and sigmas
    compile: &compile "[Compile the update](fast-path.md#compiling) with torch"
  PPOSettings:
    epochs: &epochs Passes over each rollout
    batch_size: &minibatch Steps in a minibatch, over all devices. `null` is the whole rollout
    clip: How far the probability ratio may move from 1 before it is clipped
    clip_schedule: "`linear` takes `clip` to zero at `total_steps`"
    value_clip: How far a value may move from its old estimate before it is clipped
    max_kl: The rest of a rollout's update is skipped once the estimated KL divergence exceeds this
  MAPPOSettings:
    critic_input: "What the critic sees: the environment's `state()`, or the joined observations of the agents that are playing. `auto` takes `state()` if there is one"
  LexicographicPPOSettings:
    slack: The episode return that an objective may give up is `slack + relative_slack * abs(best)`. One number, or one for each objective
    relative_slack: That tolerance's share of the best return
    stage_shares: "The stages' lengths, in proportion: `[2, 1]` gives the first objective two thirds of `total_steps`"
    multiplier_lr: The learning rate of the Lagrange multipliers
    return_window: Episodes in the moving average of each objective's return
    normalize_rewards: Scale each objective for the critic. Slack stays in the environment's units

  OffPolicySettings:
    gamma: *gamma
    lr: *lr
    batch_size: &batch Transitions in an update, over all devices
    rollout_steps: *rollout
    updates_per_rollout: Gradient steps after each rollout
    learning_starts: Steps of uniformly random actions before the first update
    buffer_size: Transitions in the replay buffer, over all devices. A buffer too large for the machine is refused at the start
    save_buffer: Keep the buffer in checkpoints. Without it, a resumed run collects `learning_starts` steps with its policy before it learns again
    n_step: Rewards summed before bootstrapping. A window stops early at an episode's end and at the newest step
    prioritized: Draw transitions in proportion to their TD error's size, to the power `priority_exponent`
    priority_exponent: That power. 0 is uniform
    priority_correction: The power of the importance weights, which rises to 1 over the run
    normalize_rewards: &normalize Learn values as `(value - baseline) / spread`, both fixed before training. `auto` does [if the units call for it](normalization.md)
    reward_scale: *scale
    reward_clip: *clip
    compile: *compile
    her: "[Hindsight replay](hindsight.md), for a goal environment"
    her_ratio: With `her`, the share of replayed transitions that get a new goal; unused without it
  QSettings:
    variant: "[The variant](dqn.md#the-variants) of DQN"
    dueling: Learn a state value plus centred advantages
    quantiles: Learn this many [quantiles](quantiles.md) of each return, in place of its mean
    one_hot: The observations are [one-hot](exploration.md#one-hot-observations), so store and look up their positions
    loss: The loss on the TD error
    lr_schedule: *schedule
    adam_betas: *betas
    adam_eps: Adam's epsilon. `null` is 1e-8, or 1e-15 for `phe` with `summed_loss`
    max_grad_norm: *norm
    target_every_steps: Environment steps between updates of the target network, at most one a rollout
    tau: &tau How far a target network moves towards its source at each of its updates
    epsilon_greedy: Explore with random actions. `null` does so for `plain` and `double` only
    epsilon_start: &start The chance of a random action at first
    epsilon_end: &end The chance of a random action at the end of its linear fall
    epsilon_steps: The environment steps that the fall takes
    noisy_sigma: For `noisy`. The noise starts at this over the square root of a layer's inputs
    members: For `bootstrapped` and `phe`. The size of the ensemble
    prior_scale: For `bootstrapped`. The weight of each member's fixed random prior
    mask_probability: For `bootstrapped`. A member's chance to learn from a transition
    summed_loss: For `phe` and `langevin`. Set the penalty and the noise against [the sum over the buffer](exploration.md#sampling-a-posterior), not the mean. It cannot change on resume
    redraw_every_steps: For `phe`. Environment steps between fresh draws of all its noise. With `null` it is drawn once, and `weight_noise` cannot change on resume
    reward_noise: For `phe`. The standard deviation of the noise on rewards
    weight_noise: For `phe`. The standard deviation of the noise in the weight penalty
    weight_penalty: For `phe`. The weight of that penalty
    sgld_steps: For `langevin`. Multiplies `updates_per_rollout`; each step draws a new minibatch
    sgld_a: For `langevin`. The weight of the Adam-like drift
    sgld_s: For `langevin`. The scale of the noise
    sgld_decay: For `langevin`. The strength of a Gaussian prior on the weights
  DQNSettings:
    federation: Train [several clients](federation.md) that share what they learn. `{}` turns it on with its defaults
  FederationSettings:
    enabled: "`false` trains one ordinary learner, and ignores the other keys"
    clients: A number of clients on `env`, or a list with each one's overrides of `env`
    share: What a [round](federation.md#a-round) exchanges
    sync: "When a round is held: after each interval, after intervals that grow by `base`, when [the determinant rule](federation.md#the-determinant-rule) calls one, or never"
    every_steps: The interval, in steps for each client on average
    every_episodes: If set, the interval in finished episodes for each client on average
    base: The growth factor of `exponential`
    threshold: Of the determinant rule. A higher one calls fewer rounds
    weighting: "The clients' weights in the average: equal, by steps taken, or by the softmax of their standardised recent returns"
    personal: Layers that are never averaged. An entry is any run of a parameter's dotted name, such as `readout` or `body.0`
  BranchingSettings:
    bins: Evenly spaced values in each action dimension, both ends included
    bin_span: The part of each dimension's range that the bins cover, about its middle
    initial_span: Only the bins within this part are allowed at first. It widens evenly to `bin_span`
    growth_steps: The environment steps that the widening takes. `null` is half of `total_steps`
  LexicographicSettings:
    normalize_rewards: "`true` is refused, since slack is in the environment's units"
    gamma: The discount. One number, or one for each objective
    slack: The value that an objective gives up in one decision, in the reward's units before `reward_scale`
    relative_slack: Further slack, as a share of the best value. Only for actions of one dimension
    loss_gate: An objective starts to train once the loss of the one above, averaged over 100 updates, is under this. `null` trains all from the start
  CriticSettings:
    critics: &critics The size of the ensemble of critics
    tau: *tau
    critic_lr: The critics' learning rate. `null` is `lr`
    lr_schedule: *schedule
  SACSettings:
    initial_temperature: The weight of the policy's entropy at first
    learn_temperature: "`false` holds the temperature at that value"
    target_entropy: The entropy that the temperature aims for. `null` is minus the number of action dimensions
  TQCSettings:
    quantiles: The [quantiles](quantiles.md) that each critic gives
    dropped_quantiles: How many of the largest are left out of the target, for each critic
  TD3Settings:
    exploration_noise: The standard deviation of the noise on actions while collecting
    target_noise: The standard deviation of the noise on the target's action
    target_noise_clip: The limit on that noise
    policy_delay: Updates of the critics for each one of the actor

  PQNSettings:
    gamma: *gamma
    q_lambda: The lambda of the Q(lambda) returns. 0 is one-step Q-learning
    learn_scale: Multiply all values by one learned factor
    rollout_steps: *rollout
    epochs: *epochs
    batch_size: *minibatch
    lr: *lr
    lr_schedule: *schedule
    max_grad_norm: *norm
    epsilon_start: *start
    epsilon_end: *end
    epsilon_fraction: The share of `total_steps` that the fall takes
    normalize_rewards: *normalize
    reward_scale: *scale
    reward_clip: *clip
    compile: *compile

  OfflineSettings:
    batch_size: *batch
    lr: *lr
    lr_schedule: *schedule
    compile: *compile
  IQLSettings:
    gamma: *gamma
    expectile: The expectile of Q that V learns. 0.5 values the dataset's own policy, and near 1 its best actions
    beta: How much more a better action counts, for each unit of advantage. 0 is cloning
    max_weight: The most that one action counts
    critics: *critics
    tau: *tau
    normalize_rewards: *normalize
    reward_scale: *scale
    reward_clip: *clip

  PicoSettings:
    channels: The channels of each convolutional stage, which halves the window. Not for the `moves` observation
    convolutions: Layers in each stage
    width: The width of the hidden layers
    message_size: The size of the message that an agent sends
    communication: Agents hear [by priority](pico.md), the average of all in sight, nothing, or by priorities dealt to other agents
    rounds: Rounds of messages between moves. Only for the `moves` observation
    rollout_steps: Steps of each environment in a rollout, and how far gradients go back in time
    priming_steps: Environment steps at the start that are all demonstrations
    imitation_probability: The chance that a later rollout is a demonstration. 1 turns reinforcement learning off
    expert_max_steps: A longer plan counts as the expert's failure
    expert_search_budget: Joint steps that the expert tries
    expert_shorten_budget: States searched for each agent to shorten a plan
    relabel_weight: Weight of the [one-step expert's](pico.md#experts) labels on the policy's own play
    priority_label: "What earns priority. `progress`: the move got nearer, or rested on the goal. `right_of_way`: it did so in a cell that another agent needed, and that one made no progress"
    gamma: *gamma
    gae_lambda: *gae
    reward_scale: Multiplies the value head's targets
    rl_weight: Weight of the reinforcement-learning loss. At 0 the policy still plays, but only the expert teaches
    value_weight: *value
    entropy_weight: *entropy
    valid_weight: Weight of the loss on moves into walls. Give it 0 with the `moves` observation
    blocking_weight: Weight of the loss for predicting that an agent blocks another
    on_goal_weight: Weight of the loss for predicting that an agent is on its goal
    priority_weight: Weight of the loss for predicting the priority label
    lr: The learning rate at first
    lr_decay_steps: The rate is `lr / sqrt(1 + steps / lr_decay_steps)`
    anneal_fraction: Over this last share of the run, the rate also falls to zero
    betas: The decay rates of NAdam's two moments
    max_grad_norm: *norm
