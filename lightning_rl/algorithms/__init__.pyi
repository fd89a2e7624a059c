# Written by scripts/type_stub.py from the settings' dataclasses. Do not edit.

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from lightning_rl.algorithms.a2c import A2C as _A2C
from lightning_rl.algorithms.bc import BC as _BC
from lightning_rl.algorithms.branching_dqn import BranchingDQN as _BranchingDQN
from lightning_rl.algorithms.dqn.algorithm import DQN as _DQN
from lightning_rl.algorithms.dqn.federation_settings import FederationSettings
from lightning_rl.algorithms.federation.algorithm import Federation as Federation
from lightning_rl.algorithms.iql import IQL as _IQL
from lightning_rl.algorithms.lexicographic_dqn import LexicographicDQN as _LexicographicDQN
from lightning_rl.algorithms.lexicographic_ppo import LexicographicPPO as _LexicographicPPO
from lightning_rl.algorithms.mappo import MAPPO as _MAPPO
from lightning_rl.algorithms.pico.algorithm import PICO as _PICO
from lightning_rl.algorithms.ppo import PPO as _PPO
from lightning_rl.algorithms.pqn import PQN as _PQN
from lightning_rl.algorithms.sac import SAC as _SAC
from lightning_rl.algorithms.td3 import TD3 as _TD3
from lightning_rl.algorithms.tqc import TQC as _TQC
from lightning_rl.algorithms.xqc import XQC as _XQC
from lightning_rl.core.algorithm import Algorithm as Algorithm
from lightning_rl.core.bonus import BonusConfig
from lightning_rl.core.bonus import RewardBonus as RewardBonus
from lightning_rl.core.evaluation import EvalConfig
from lightning_rl.core.off_policy.base import OffPolicy as OffPolicy
from lightning_rl.core.off_policy.critics import QActorCritic as QActorCritic
from lightning_rl.core.offline import Offline as Offline
from lightning_rl.core.on_policy.base import OnPolicy as OnPolicy
from lightning_rl.core.rewards import RewardUnits
from lightning_rl.core.signature import document_settings as document_settings
from lightning_rl.data.datasets.config import DatasetConfig
from lightning_rl.envs.config import EnvConfig
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.schema.settings import Condition as Condition
from lightning_rl.schema.settings import setting as setting

class A2C(_A2C):
    """One gradient step on each rollout.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: `auto` takes a baseline off the values and scales the returns, as far
            as the units call for it. `true` divides rewards by the running deviation of the
            discounted return, and a mapping converts them to fixed units before that.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        gae_lambda: The lambda of generalised advantage estimation. 0 gives one-step errors, and
            1 Monte Carlo returns.
        entropy_weight: Weight of the bonus for the policy's entropy.
        value_weight: Weight of the value loss.
        normalize_advantages: Standardise the advantages over each batch.
        normalize_values: The critic learns returns standardised by their running mean and
            deviation.
        agent_id: In a multi-agent environment, show each agent a one-hot id, so that agents
            with shared weights can take different roles.
        rollout_steps: Steps of each environment in a rollout.
        whole_episodes: Each environment plays one episode a rollout instead.
        weighting: With whole episodes, whether all steps or all episodes count alike.
        warmup_steps: An episode's first steps are left out of the loss, but not of the returns.
            It must be below the time limit.
        optimizer: The optimiser of actor and critic.
        lr: The learning rate.
        critic_lr: Gives the critic an optimiser of its own, at this rate. Shared layers stay
            with the actor's.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        betas: The decay rates of Adam's two moments.
        max_grad_norm: The limit on the norm of each optimiser's gradient.
        max_grad_value: The limit on each element of the gradient.
        critic_max_grad_value: The same for the critic's optimiser. It needs `critic_lr`.
        sigma: Of a Gaussian policy: `learned` (one for each dimension), `state` (a network
            output in (0, 1)) or a fixed number. Neither a resume nor `init_from` can change it
            to or from `state`.
        initial_sigma: Where a learned sigma starts.
        tanh_mean: Keep the Gaussian's mean within the action bounds.
        histograms: Log percentiles of weights, gradients, means and sigmas.
        compile: Compile the update with torch.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = "auto",
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        gae_lambda: float = 1.0,
        entropy_weight: float = 0.0,
        value_weight: float = 0.5,
        normalize_advantages: bool = False,
        normalize_values: bool = False,
        agent_id: bool = True,
        rollout_steps: int = 5,
        whole_episodes: bool = False,
        weighting: Literal["steps", "episodes"] = "steps",
        warmup_steps: int = 0,
        optimizer: Literal["adam", "rmsprop", "sgd"] = "adam",
        lr: float = 0.0007,
        critic_lr: float | None = None,
        lr_schedule: Literal["constant", "linear"] = "constant",
        betas: tuple[float, float] = (0.9, 0.999),
        max_grad_norm: float | None = 0.5,
        max_grad_value: float | None = None,
        critic_max_grad_value: float | None = None,
        sigma: float | Literal["learned", "state"] = "learned",
        initial_sigma: float = 1.0,
        tanh_mean: bool = False,
        histograms: bool = False,
        compile: bool = False,
    ) -> None: ...

class BC(_BC):
    """Maximises the likelihood of the dataset's actions, and never reads its rewards.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        batch_size: Transitions in an update, over all devices.
        lr: The learning rate. `null` is 3e-3, or 3e-4 with the Nature CNN, which needs less.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        compile: Compile the update with torch.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any] | None = None,
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        batch_size: int = 256,
        lr: float | None = None,
        lr_schedule: Literal["constant", "linear"] = "linear",
        compile: bool = False,
    ) -> None: ...

class BranchingDQN(_BranchingDQN):
    """Each action dimension values its own bins, and Q is the mean of the values chosen.

    The best action is then the best bin of each dimension, so the update is DQN's own.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: Learn values as `(value - baseline) / spread`, which follow the run's
            rewards. `auto` does as far as the units call for it, and a mapping fixes the two.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        lr: The learning rate.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        batch_size: Transitions in an update, over all devices.
        rollout_steps: Steps of each environment in a rollout.
        updates_per_rollout: Gradient steps after each rollout.
        learning_starts: Steps of uniformly random actions before the first update.
        buffer_size: Transitions in the replay buffer, over all devices. A buffer too large for
            the machine is refused at the start.
        save_buffer: Keep the buffer in checkpoints. Without it, a resumed run collects
            `learning_starts` steps with its policy before it learns again.
        n_step: Rewards summed before bootstrapping. A window stops early at an episode's end
            and at the newest step.
        prioritized: Draw transitions in proportion to their TD error's size, to the power
            `priority_exponent`.
        priority_exponent: That power. 0 is uniform.
        priority_correction: The power of the importance weights, which rises to 1 over the run.
        her: Hindsight replay, for a goal environment.
        her_ratio: The share of replayed transitions that get a new goal.
        compile: Compile the update with torch.
        joint_actions: Value each combination of discrete action dimensions. `auto` does so for
            up to 256 combinations.
        variant: The variant of DQN. A resume or `init_from` must keep it, except among `plain`,
            `double` and `langevin`, which have the same network.
        dueling: Learn a state value plus centred advantages.
        quantiles: Learn this many quantiles of each return, in place of its mean.
        one_hot: The observations are one-hot, so store and look up their positions.
        loss: The loss on the TD error. Only `squared` learns the expected return: `huber` gives
            too little weight to rare, large errors, such as the end of a long episode.
        adam_betas: The decay rates of Adam's two moments.
        adam_eps: Adam's epsilon. `null` is 1e-8, or 1e-15 for `phe` with `summed_loss`.
        max_grad_norm: The limit on the norm of each optimiser's gradient.
        target_every_steps: Environment steps between updates of the target network, at most one
            a rollout.
        tau: How far a target network moves towards its source at each of its updates.
        epsilon_greedy: Explore with random actions. `null` does so for `plain` and `double`
            only.
        epsilon_start: The chance of a random action at first.
        epsilon_end: The chance of a random action at the end of its linear fall.
        epsilon_steps: The environment steps that the fall takes.
        noisy_sigma: The noise starts at this over the square root of a layer's inputs.
        members: The size of the ensemble.
        prior_scale: The weight of each member's fixed random prior.
        mask_probability: A member's chance to learn from a transition.
        summed_loss: Set the penalty and the noise against the sum over the buffer, not the
            mean.
        redraw_every_steps: Environment steps between fresh draws of all its noise. With `null`
            it is drawn once.
        reward_noise: The standard deviation of the noise on rewards.
        weight_noise: The standard deviation of the noise in the weight penalty.
        weight_penalty: The weight of that penalty.
        sgld_steps: Multiplies `updates_per_rollout`; each step draws a new minibatch.
        sgld_a: The weight of the Adam-like drift.
        sgld_s: The scale of the noise.
        sgld_decay: The strength of a Gaussian prior on the weights. Its variance is `sgld_s^2`
            over this.
        bins: Evenly spaced values in each action dimension, both ends included.
        bin_span: The part of each dimension's range that the bins cover, about its middle.
        initial_span: Only the bins within this part are allowed at first. It widens evenly to
            `bin_span`.
        growth_steps: The environment steps that the widening takes. `null` is half of
            `total_steps`.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = "auto",
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        lr: float = 0.001,
        lr_schedule: Literal["constant", "linear"] = "constant",
        batch_size: int = 128,
        rollout_steps: int = 4,
        updates_per_rollout: int = 4,
        learning_starts: int = 1000,
        buffer_size: int = 100000,
        save_buffer: bool = True,
        n_step: int = 1,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        priority_correction: float = 0.4,
        her: bool = False,
        her_ratio: float = 0.8,
        compile: bool = False,
        joint_actions: bool | Literal["auto"] = False,
        variant: Literal["plain", "double", "noisy", "bootstrapped", "phe", "langevin"] = "double",
        dueling: bool = True,
        quantiles: int | None = None,
        one_hot: bool = False,
        loss: Literal["huber", "squared"] = "squared",
        adam_betas: tuple[float, float] = (0.9, 0.999),
        adam_eps: float | None = None,
        max_grad_norm: float | None = 10.0,
        target_every_steps: int = 250,
        tau: float = 1.0,
        epsilon_greedy: bool | None = None,
        epsilon_start: float = 1.0,
        epsilon_end: float = 0.05,
        epsilon_steps: int = 10000,
        noisy_sigma: float = 0.4,
        members: int = 10,
        prior_scale: float = 3.0,
        mask_probability: float = 0.5,
        summed_loss: bool = True,
        redraw_every_steps: int | None = None,
        reward_noise: float = 0.01,
        weight_noise: float = 0.01,
        weight_penalty: float = 1e-05,
        sgld_steps: int = 4,
        sgld_a: float = 1.0,
        sgld_s: float = 0.0001,
        sgld_decay: float = 4e-08,
        bins: int = 3,
        bin_span: float = 1.0,
        initial_span: float | None = None,
        growth_steps: int | None = None,
    ) -> None: ...

class DQN(_DQN):
    """Fits Q to bootstrapped targets. Its `variant` says how it explores and bootstraps.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: Learn values as `(value - baseline) / spread`, which follow the run's
            rewards. `auto` does as far as the units call for it, and a mapping fixes the two.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        lr: The learning rate.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        batch_size: Transitions in an update, over all devices.
        rollout_steps: Steps of each environment in a rollout.
        updates_per_rollout: Gradient steps after each rollout.
        learning_starts: Steps of uniformly random actions before the first update.
        buffer_size: Transitions in the replay buffer, over all devices. A buffer too large for
            the machine is refused at the start.
        save_buffer: Keep the buffer in checkpoints. Without it, a resumed run collects
            `learning_starts` steps with its policy before it learns again.
        n_step: Rewards summed before bootstrapping. A window stops early at an episode's end
            and at the newest step.
        prioritized: Draw transitions in proportion to their TD error's size, to the power
            `priority_exponent`.
        priority_exponent: That power. 0 is uniform.
        priority_correction: The power of the importance weights, which rises to 1 over the run.
        her: Hindsight replay, for a goal environment.
        her_ratio: The share of replayed transitions that get a new goal.
        compile: Compile the update with torch.
        joint_actions: Value each combination of discrete action dimensions. `auto` does so for
            up to 256 combinations.
        variant: The variant of DQN. A resume or `init_from` must keep it, except among `plain`,
            `double` and `langevin`, which have the same network.
        dueling: Learn a state value plus centred advantages.
        quantiles: Learn this many quantiles of each return, in place of its mean.
        one_hot: The observations are one-hot, so store and look up their positions.
        loss: The loss on the TD error. Only `squared` learns the expected return: `huber` gives
            too little weight to rare, large errors, such as the end of a long episode.
        adam_betas: The decay rates of Adam's two moments.
        adam_eps: Adam's epsilon. `null` is 1e-8, or 1e-15 for `phe` with `summed_loss`.
        max_grad_norm: The limit on the norm of each optimiser's gradient.
        target_every_steps: Environment steps between updates of the target network, at most one
            a rollout.
        tau: How far a target network moves towards its source at each of its updates.
        epsilon_greedy: Explore with random actions. `null` does so for `plain` and `double`
            only.
        epsilon_start: The chance of a random action at first.
        epsilon_end: The chance of a random action at the end of its linear fall.
        epsilon_steps: The environment steps that the fall takes.
        noisy_sigma: The noise starts at this over the square root of a layer's inputs.
        members: The size of the ensemble.
        prior_scale: The weight of each member's fixed random prior.
        mask_probability: A member's chance to learn from a transition.
        summed_loss: Set the penalty and the noise against the sum over the buffer, not the
            mean.
        redraw_every_steps: Environment steps between fresh draws of all its noise. With `null`
            it is drawn once.
        reward_noise: The standard deviation of the noise on rewards.
        weight_noise: The standard deviation of the noise in the weight penalty.
        weight_penalty: The weight of that penalty.
        sgld_steps: Multiplies `updates_per_rollout`; each step draws a new minibatch.
        sgld_a: The weight of the Adam-like drift.
        sgld_s: The scale of the noise.
        sgld_decay: The strength of a Gaussian prior on the weights. Its variance is `sgld_s^2`
            over this.
        federation: Train several clients that share what they learn. `{}` turns it on with its
            defaults.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = "auto",
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        lr: float = 0.001,
        lr_schedule: Literal["constant", "linear"] = "constant",
        batch_size: int = 128,
        rollout_steps: int = 4,
        updates_per_rollout: int = 4,
        learning_starts: int = 1000,
        buffer_size: int = 100000,
        save_buffer: bool = True,
        n_step: int = 1,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        priority_correction: float = 0.4,
        her: bool = False,
        her_ratio: float = 0.8,
        compile: bool = False,
        joint_actions: bool | Literal["auto"] = "auto",
        variant: Literal["plain", "double", "noisy", "bootstrapped", "phe", "langevin"] = "double",
        dueling: bool = False,
        quantiles: int | None = None,
        one_hot: bool = False,
        loss: Literal["huber", "squared"] = "squared",
        adam_betas: tuple[float, float] = (0.9, 0.999),
        adam_eps: float | None = None,
        max_grad_norm: float | None = 10.0,
        target_every_steps: int = 250,
        tau: float = 1.0,
        epsilon_greedy: bool | None = None,
        epsilon_start: float = 1.0,
        epsilon_end: float = 0.05,
        epsilon_steps: int = 10000,
        noisy_sigma: float = 0.4,
        members: int = 10,
        prior_scale: float = 3.0,
        mask_probability: float = 0.5,
        summed_loss: bool = True,
        redraw_every_steps: int | None = None,
        reward_noise: float = 0.01,
        weight_noise: float = 0.01,
        weight_penalty: float = 1e-05,
        sgld_steps: int = 4,
        sgld_a: float = 1.0,
        sgld_s: float = 0.0001,
        sgld_decay: float = 4e-08,
        federation: FederationSettings | None = None,
    ) -> None: ...

class IQL(_IQL):
    """Values the best of the dataset's own actions, and clones those that have an advantage.

    V is the policy's critic. No network is ever asked about an action that the dataset lacks.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: Learn values as `(value - baseline) / spread`, which follow the run's
            rewards. `auto` does as far as the units call for it, and a mapping fixes the two.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        batch_size: Transitions in an update, over all devices.
        lr: The learning rate. `null` is 3e-3, or 3e-4 with the Nature CNN, which needs less.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        compile: Compile the update with torch.
        expectile: The expectile of Q that V learns. 0.5 values the dataset's own policy, and
            near 1 its best actions.
        beta: How much more a better action counts, for each unit of advantage. 0 is cloning.
        max_weight: The most that one action counts.
        critics: The size of the ensemble of critics.
        tau: How far a target network moves towards its source at each of its updates.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any] | None = None,
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = True,
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        batch_size: int = 256,
        lr: float | None = None,
        lr_schedule: Literal["constant", "linear"] = "linear",
        compile: bool = False,
        expectile: float = 0.7,
        beta: float = 3.0,
        max_weight: float = 100.0,
        critics: int = 2,
        tau: float = 0.02,
    ) -> None: ...

class LexicographicDQN(_LexicographicDQN):
    """Learns a Q for each objective, bootstrapping from the actions that those above it accept.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount. One number, or one for each objective.
        normalize_rewards: `true` is refused, since slack is in the environment's units.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        lr: The learning rate.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        batch_size: Transitions in an update, over all devices.
        rollout_steps: Steps of each environment in a rollout.
        updates_per_rollout: Gradient steps after each rollout.
        learning_starts: Steps of uniformly random actions before the first update.
        buffer_size: Transitions in the replay buffer, over all devices. A buffer too large for
            the machine is refused at the start.
        save_buffer: Keep the buffer in checkpoints. Without it, a resumed run collects
            `learning_starts` steps with its policy before it learns again.
        n_step: Rewards summed before bootstrapping. A window stops early at an episode's end
            and at the newest step.
        prioritized: Draw transitions in proportion to their TD error's size, to the power
            `priority_exponent`.
        priority_exponent: That power. 0 is uniform.
        priority_correction: The power of the importance weights, which rises to 1 over the run.
        her: Hindsight replay, for a goal environment.
        her_ratio: The share of replayed transitions that get a new goal.
        compile: Compile the update with torch.
        joint_actions: Value each combination of discrete action dimensions. `auto` does so for
            up to 256 combinations.
        variant: The variant of DQN. A resume or `init_from` must keep it, except among `plain`,
            `double` and `langevin`, which have the same network.
        dueling: Learn a state value plus centred advantages.
        quantiles: Learn this many quantiles of each return, in place of its mean.
        one_hot: The observations are one-hot, so store and look up their positions.
        loss: The loss on the TD error. Only `squared` learns the expected return: `huber` gives
            too little weight to rare, large errors, such as the end of a long episode.
        adam_betas: The decay rates of Adam's two moments.
        adam_eps: Adam's epsilon. `null` is 1e-8, or 1e-15 for `phe` with `summed_loss`.
        max_grad_norm: The limit on the norm of each optimiser's gradient.
        target_every_steps: Environment steps between updates of the target network, at most one
            a rollout.
        tau: How far a target network moves towards its source at each of its updates.
        epsilon_greedy: Explore with random actions. `null` does so for `plain` and `double`
            only.
        epsilon_start: The chance of a random action at first.
        epsilon_end: The chance of a random action at the end of its linear fall.
        epsilon_steps: The environment steps that the fall takes.
        noisy_sigma: The noise starts at this over the square root of a layer's inputs.
        members: The size of the ensemble.
        prior_scale: The weight of each member's fixed random prior.
        mask_probability: A member's chance to learn from a transition.
        summed_loss: Set the penalty and the noise against the sum over the buffer, not the
            mean.
        redraw_every_steps: Environment steps between fresh draws of all its noise. With `null`
            it is drawn once.
        reward_noise: The standard deviation of the noise on rewards.
        weight_noise: The standard deviation of the noise in the weight penalty.
        weight_penalty: The weight of that penalty.
        sgld_steps: Multiplies `updates_per_rollout`; each step draws a new minibatch.
        sgld_a: The weight of the Adam-like drift.
        sgld_s: The scale of the noise.
        sgld_decay: The strength of a Gaussian prior on the weights. Its variance is `sgld_s^2`
            over this.
        bins: Evenly spaced values in each action dimension, both ends included.
        bin_span: The part of each dimension's range that the bins cover, about its middle.
        initial_span: Only the bins within this part are allowed at first. It widens evenly to
            `bin_span`.
        growth_steps: The environment steps that the widening takes. `null` is half of
            `total_steps`.
        slack: The value that an objective gives up in one decision, in the reward's units
            before `reward_scale`.
        relative_slack: Further slack, as a share of the best value. Only for actions of one
            dimension.
        loss_gate: An objective starts to train once the loss of the one above, averaged over
            100 updates, is under this. `null` trains all from the start.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float | list[float] = 0.99,
        normalize_rewards: bool = False,
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        lr: float = 0.001,
        lr_schedule: Literal["constant", "linear"] = "constant",
        batch_size: int = 128,
        rollout_steps: int = 4,
        updates_per_rollout: int = 4,
        learning_starts: int = 1000,
        buffer_size: int = 100000,
        save_buffer: bool = True,
        n_step: int = 1,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        priority_correction: float = 0.4,
        her: bool = False,
        her_ratio: float = 0.8,
        compile: bool = False,
        joint_actions: bool | Literal["auto"] = "auto",
        variant: Literal["plain", "double", "noisy", "langevin"] = "double",
        dueling: bool = True,
        quantiles: int | None = None,
        one_hot: bool = False,
        loss: Literal["huber", "squared"] = "squared",
        adam_betas: tuple[float, float] = (0.9, 0.999),
        adam_eps: float | None = None,
        max_grad_norm: float | None = 10.0,
        target_every_steps: int = 250,
        tau: float = 1.0,
        epsilon_greedy: bool | None = None,
        epsilon_start: float = 1.0,
        epsilon_end: float = 0.05,
        epsilon_steps: int = 10000,
        noisy_sigma: float = 0.4,
        members: int = 10,
        prior_scale: float = 3.0,
        mask_probability: float = 0.5,
        summed_loss: bool = True,
        redraw_every_steps: int | None = None,
        reward_noise: float = 0.01,
        weight_noise: float = 0.01,
        weight_penalty: float = 1e-05,
        sgld_steps: int = 4,
        sgld_a: float = 1.0,
        sgld_s: float = 0.0001,
        sgld_decay: float = 4e-08,
        bins: int = 3,
        bin_span: float = 1.0,
        initial_span: float | None = None,
        growth_steps: int | None = None,
        slack: float | list[float] = 0.1,
        relative_slack: float | list[float] = 0.0,
        loss_gate: float | list[float] | None = None,
    ) -> None: ...

class LexicographicPPO(_LexicographicPPO):
    """Takes up the objectives in turn, each subject to those above it staying near their best.

    In stage `i` it ascends `K_i + sum(multiplier_j * K_j for j < i)`, where `K_j` is PPO's clipped
    surrogate for objective `j`, with a critic of its own.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: Scale each objective for the critic. Slack stays in the environment's
            units.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        gae_lambda: The lambda of generalised advantage estimation. 0 gives one-step errors, and
            1 Monte Carlo returns.
        entropy_weight: Weight of the bonus for the policy's entropy.
        value_weight: Weight of the value loss.
        normalize_advantages: Standardise the advantages over each batch.
        normalize_values: The critic learns returns standardised by their running mean and
            deviation.
        agent_id: In a multi-agent environment, show each agent a one-hot id, so that agents
            with shared weights can take different roles.
        rollout_steps: Steps of each environment in a rollout.
        whole_episodes: Each environment plays one episode a rollout instead.
        weighting: With whole episodes, whether all steps or all episodes count alike.
        warmup_steps: An episode's first steps are left out of the loss, but not of the returns.
            It must be below the time limit.
        optimizer: The optimiser of actor and critic.
        lr: The learning rate.
        critic_lr: Gives the critic an optimiser of its own, at this rate. Shared layers stay
            with the actor's.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        betas: The decay rates of Adam's two moments.
        max_grad_norm: The limit on the norm of each optimiser's gradient.
        max_grad_value: The limit on each element of the gradient.
        critic_max_grad_value: The same for the critic's optimiser. It needs `critic_lr`.
        sigma: Of a Gaussian policy: `learned` (one for each dimension), `state` (a network
            output in (0, 1)) or a fixed number. Neither a resume nor `init_from` can change it
            to or from `state`.
        initial_sigma: Where a learned sigma starts.
        tanh_mean: Keep the Gaussian's mean within the action bounds.
        histograms: Log percentiles of weights, gradients, means and sigmas.
        compile: Compile the update with torch.
        past_opponents: The share of turn-based games that is played against an earlier policy.
        random_opponents: The share that is played against random moves. The current policy
            plays the rest.
        opponent_pool_size: How many earlier policies are kept, as a uniform sample of the run
            so far.
        game_entropy_weight: Added to `entropy_weight` in a game, so that the policy goes on
            meeting rare positions.
        epochs: Passes over each rollout.
        batch_size: Steps in a minibatch, over all devices. `null` is the whole rollout.
        clip: How far the probability ratio may move from 1 before it is clipped.
        clip_schedule: `linear` takes `clip` to zero at `total_steps`.
        value_clip: How far a value may move from its old estimate before it is clipped.
        max_kl: The rest of a rollout's update is skipped once the estimated KL divergence
            exceeds this.
        cost_limit: Keep the mean over episodes of the summed `info["cost"]` under this. A
            resume may change it, but not add or remove it.
        slack: The episode return that an objective may give up is `slack + relative_slack *
            abs(best)`. One number, or one for each objective.
        relative_slack: That tolerance's share of the best return.
        stage_shares: The stages' lengths, in proportion: `[2, 1]` gives the first objective two
            thirds of `total_steps`.
        multiplier_lr: The learning rate of the Lagrange multipliers.
        return_window: Episodes in the moving average of each objective's return.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool = True,
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        gae_lambda: float = 0.95,
        entropy_weight: float = 0.01,
        value_weight: float = 0.5,
        normalize_advantages: bool = True,
        normalize_values: bool = False,
        agent_id: bool = True,
        rollout_steps: int = 128,
        whole_episodes: bool = False,
        weighting: Literal["steps", "episodes"] = "steps",
        warmup_steps: int = 0,
        optimizer: Literal["adam", "rmsprop", "sgd"] = "adam",
        lr: float = 0.0006,
        critic_lr: float | None = None,
        lr_schedule: Literal["constant", "linear"] = "constant",
        betas: tuple[float, float] = (0.9, 0.999),
        max_grad_norm: float | None = 0.5,
        max_grad_value: float | None = None,
        critic_max_grad_value: float | None = None,
        sigma: float | Literal["learned", "state"] = "learned",
        initial_sigma: float = 1.0,
        tanh_mean: bool = False,
        histograms: bool = False,
        compile: bool = False,
        past_opponents: float = 0.35,
        random_opponents: float = 0.3,
        opponent_pool_size: int = 16,
        game_entropy_weight: float = 0.1,
        epochs: int = 10,
        batch_size: int | None = 128,
        clip: float = 0.2,
        clip_schedule: Literal["constant", "linear"] = "constant",
        value_clip: float | None = None,
        max_kl: float | None = None,
        cost_limit: float | None = None,
        slack: float | list[float] = 0.0,
        relative_slack: float | list[float] = 0.05,
        stage_shares: float | list[float] = 1.0,
        multiplier_lr: float = 0.1,
        return_window: int = 100,
    ) -> None: ...

class MAPPO(_MAPPO):
    """PPO's update on every agent's steps, with advantages from a centralised critic.

    The critic of agent `i` reads the env's `state()` or all the agents' observations, and beside
    that `i`'s own observation and id: the paper's agent-specific global state. With one agent,
    there is nothing to centralise, and this is PPO.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: `auto` takes a baseline off the values and scales the returns, as far
            as the units call for it. `true` divides rewards by the running deviation of the
            discounted return, and a mapping converts them to fixed units before that.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        gae_lambda: The lambda of generalised advantage estimation. 0 gives one-step errors, and
            1 Monte Carlo returns.
        entropy_weight: Weight of the bonus for the policy's entropy.
        value_weight: Weight of the value loss.
        normalize_advantages: Standardise the advantages over each batch.
        normalize_values: The critic learns returns standardised by their running mean and
            deviation.
        agent_id: In a multi-agent environment, show each agent a one-hot id, so that agents
            with shared weights can take different roles.
        rollout_steps: Steps of each environment in a rollout.
        whole_episodes: Each environment plays one episode a rollout instead.
        weighting: With whole episodes, whether all steps or all episodes count alike.
        warmup_steps: An episode's first steps are left out of the loss, but not of the returns.
            It must be below the time limit.
        optimizer: The optimiser of actor and critic.
        lr: The learning rate.
        critic_lr: Gives the critic an optimiser of its own, at this rate. Shared layers stay
            with the actor's.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        betas: The decay rates of Adam's two moments.
        max_grad_norm: The limit on the norm of each optimiser's gradient.
        max_grad_value: The limit on each element of the gradient.
        critic_max_grad_value: The same for the critic's optimiser. It needs `critic_lr`.
        sigma: Of a Gaussian policy: `learned` (one for each dimension), `state` (a network
            output in (0, 1)) or a fixed number. Neither a resume nor `init_from` can change it
            to or from `state`.
        initial_sigma: Where a learned sigma starts.
        tanh_mean: Keep the Gaussian's mean within the action bounds.
        histograms: Log percentiles of weights, gradients, means and sigmas.
        compile: Compile the update with torch.
        past_opponents: The share of turn-based games that is played against an earlier policy.
        random_opponents: The share that is played against random moves. The current policy
            plays the rest.
        opponent_pool_size: How many earlier policies are kept, as a uniform sample of the run
            so far.
        game_entropy_weight: Added to `entropy_weight` in a game, so that the policy goes on
            meeting rare positions.
        epochs: Passes over each rollout.
        batch_size: Steps in a minibatch, over all devices. `null` is the whole rollout.
        clip: How far the probability ratio may move from 1 before it is clipped.
        clip_schedule: `linear` takes `clip` to zero at `total_steps`.
        value_clip: How far a value may move from its old estimate before it is clipped.
        max_kl: The rest of a rollout's update is skipped once the estimated KL divergence
            exceeds this.
        cost_limit: Keep the mean over episodes of the summed `info["cost"]` under this. A
            resume may change it, but not add or remove it.
        critic_input: What the critic sees: the environment's `state()`, or the joined
            observations of the agents that are playing. `auto` takes `state()` if there is one.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = "auto",
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        gae_lambda: float = 0.95,
        entropy_weight: float = 0.01,
        value_weight: float = 0.5,
        normalize_advantages: bool = True,
        normalize_values: bool = True,
        agent_id: bool = True,
        rollout_steps: int = 64,
        whole_episodes: bool = False,
        weighting: Literal["steps", "episodes"] = "steps",
        warmup_steps: int = 0,
        optimizer: Literal["adam", "rmsprop", "sgd"] = "adam",
        lr: float = 0.0007,
        critic_lr: float | None = None,
        lr_schedule: Literal["constant", "linear"] = "constant",
        betas: tuple[float, float] = (0.9, 0.999),
        max_grad_norm: float | None = 10.0,
        max_grad_value: float | None = None,
        critic_max_grad_value: float | None = None,
        sigma: float | Literal["learned", "state"] = "learned",
        initial_sigma: float = 1.0,
        tanh_mean: bool = False,
        histograms: bool = False,
        compile: bool = False,
        past_opponents: float = 0.35,
        random_opponents: float = 0.3,
        opponent_pool_size: int = 16,
        game_entropy_weight: float = 0.1,
        epochs: int = 10,
        batch_size: int | None = 256,
        clip: float = 0.2,
        clip_schedule: Literal["constant", "linear"] = "constant",
        value_clip: float | None = None,
        max_kl: float | None = None,
        cost_limit: float | None = None,
        critic_input: Literal["auto", "state", "observations"] = "auto",
    ) -> None: ...

class PICO(_PICO):
    """One gradient step on each rollout: a demonstration, or the policy's own play.

    Its own play is learned from by RL, by the expert's labels for the states it met, or by both.
    An environment step is one step of one world, however many agents it holds.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        channels: The channels of each convolutional stage, which halves the window. Not for the
            `moves` observation.
        convolutions: Layers in each stage.
        width: The width of the hidden layers.
        message_size: The size of the message that an agent sends.
        communication: Agents hear by priority, the average of all in sight, nothing, or by
            priorities dealt to other agents.
        rounds: Rounds of messages between moves. Only for the `moves` observation.
        rollout_steps: Steps of each environment in a rollout, and how far gradients go back in
            time.
        priming_steps: Environment steps at the start that are all demonstrations.
        imitation_probability: The chance that a later rollout is a demonstration. 1 turns
            reinforcement learning off.
        expert_max_steps: A longer plan counts as the expert's failure.
        expert_search_budget: Joint steps that the expert tries.
        expert_shorten_budget: States searched for each agent to shorten a plan.
        relabel_weight: Weight of the one-step expert's labels on the policy's own play.
        priority_label: What earns priority. `progress`: the move got nearer, or rested on the
            goal. `right_of_way`: it did so in a cell that another agent needed, and that one
            made no progress.
        gamma: The discount.
        gae_lambda: The lambda of generalised advantage estimation. 0 gives one-step errors, and
            1 Monte Carlo returns.
        reward_scale: Multiplies the value head's targets.
        rl_weight: Weight of the reinforcement-learning loss. At 0 the policy still plays, but
            only the expert teaches.
        value_weight: Weight of the value loss.
        entropy_weight: Weight of the bonus for the policy's entropy.
        valid_weight: Weight of the loss on moves into walls. Give it 0 with the `moves`
            observation.
        blocking_weight: Weight of the loss for predicting that an agent blocks another.
        on_goal_weight: Weight of the loss for predicting that an agent is on its goal.
        priority_weight: Weight of the loss for predicting the priority label.
        lr: The learning rate at first.
        lr_decay_steps: The rate is `lr / sqrt(1 + steps / lr_decay_steps)`.
        anneal_fraction: Over this last share of the run, the rate also falls to zero.
        betas: The decay rates of NAdam's two moments.
        max_grad_norm: The limit on the norm of each optimiser's gradient.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any] | None = None,
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        channels: list[int] = [16],
        convolutions: int = 1,
        width: int = 96,
        message_size: int = 16,
        communication: Literal["priority", "average", "none", "shuffled"] = "priority",
        rounds: int = 4,
        rollout_steps: int = 8,
        priming_steps: int = 30000,
        imitation_probability: float = 0.5,
        expert_max_steps: int = 64,
        expert_search_budget: int = 1000,
        expert_shorten_budget: int = 400,
        relabel_weight: float = 0.0,
        priority_label: Literal["progress", "right_of_way"] = "progress",
        gamma: float = 0.95,
        gae_lambda: float = 0.8,
        reward_scale: float = 0.2,
        rl_weight: float = 1.0,
        value_weight: float = 0.5,
        entropy_weight: float = 0.01,
        valid_weight: float = 0.5,
        blocking_weight: float = 0.5,
        on_goal_weight: float = 0.1,
        priority_weight: float = 0.5,
        lr: float = 0.003,
        lr_decay_steps: int = 1000000,
        anneal_fraction: float = 0.5,
        betas: tuple[float, float] = (0.9, 0.99),
        max_grad_norm: float | None = 1.0,
    ) -> None: ...

class PPO(_PPO):
    """Several epochs of minibatch steps on each rollout, with the ratio clipped.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: `auto` takes a baseline off the values and scales the returns, as far
            as the units call for it. `true` divides rewards by the running deviation of the
            discounted return, and a mapping converts them to fixed units before that.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        gae_lambda: The lambda of generalised advantage estimation. 0 gives one-step errors, and
            1 Monte Carlo returns.
        entropy_weight: Weight of the bonus for the policy's entropy.
        value_weight: Weight of the value loss.
        normalize_advantages: Standardise the advantages over each batch.
        normalize_values: The critic learns returns standardised by their running mean and
            deviation.
        agent_id: In a multi-agent environment, show each agent a one-hot id, so that agents
            with shared weights can take different roles.
        rollout_steps: Steps of each environment in a rollout.
        whole_episodes: Each environment plays one episode a rollout instead.
        weighting: With whole episodes, whether all steps or all episodes count alike.
        warmup_steps: An episode's first steps are left out of the loss, but not of the returns.
            It must be below the time limit.
        optimizer: The optimiser of actor and critic.
        lr: The learning rate.
        critic_lr: Gives the critic an optimiser of its own, at this rate. Shared layers stay
            with the actor's.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        betas: The decay rates of Adam's two moments.
        max_grad_norm: The limit on the norm of each optimiser's gradient.
        max_grad_value: The limit on each element of the gradient.
        critic_max_grad_value: The same for the critic's optimiser. It needs `critic_lr`.
        sigma: Of a Gaussian policy: `learned` (one for each dimension), `state` (a network
            output in (0, 1)) or a fixed number. Neither a resume nor `init_from` can change it
            to or from `state`.
        initial_sigma: Where a learned sigma starts.
        tanh_mean: Keep the Gaussian's mean within the action bounds.
        histograms: Log percentiles of weights, gradients, means and sigmas.
        compile: Compile the update with torch.
        past_opponents: The share of turn-based games that is played against an earlier policy.
        random_opponents: The share that is played against random moves. The current policy
            plays the rest.
        opponent_pool_size: How many earlier policies are kept, as a uniform sample of the run
            so far.
        game_entropy_weight: Added to `entropy_weight` in a game, so that the policy goes on
            meeting rare positions.
        epochs: Passes over each rollout.
        batch_size: Steps in a minibatch, over all devices. `null` is the whole rollout.
        clip: How far the probability ratio may move from 1 before it is clipped.
        clip_schedule: `linear` takes `clip` to zero at `total_steps`.
        value_clip: How far a value may move from its old estimate before it is clipped.
        max_kl: The rest of a rollout's update is skipped once the estimated KL divergence
            exceeds this.
        cost_limit: Keep the mean over episodes of the summed `info["cost"]` under this. A
            resume may change it, but not add or remove it.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = "auto",
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        gae_lambda: float = 0.95,
        entropy_weight: float = 0.0,
        value_weight: float = 0.5,
        normalize_advantages: bool = True,
        normalize_values: bool = False,
        agent_id: bool = True,
        rollout_steps: int = 128,
        whole_episodes: bool = False,
        weighting: Literal["steps", "episodes"] = "steps",
        warmup_steps: int = 0,
        optimizer: Literal["adam", "rmsprop", "sgd"] = "adam",
        lr: float = 0.0006,
        critic_lr: float | None = None,
        lr_schedule: Literal["constant", "linear"] = "constant",
        betas: tuple[float, float] = (0.9, 0.999),
        max_grad_norm: float | None = 0.5,
        max_grad_value: float | None = None,
        critic_max_grad_value: float | None = None,
        sigma: float | Literal["learned", "state"] = "learned",
        initial_sigma: float = 1.0,
        tanh_mean: bool = False,
        histograms: bool = False,
        compile: bool = False,
        past_opponents: float = 0.35,
        random_opponents: float = 0.3,
        opponent_pool_size: int = 16,
        game_entropy_weight: float = 0.1,
        epochs: int = 10,
        batch_size: int | None = 128,
        clip: float = 0.2,
        clip_schedule: Literal["constant", "linear"] = "constant",
        value_clip: float | None = None,
        max_kl: float | None = None,
        cost_limit: float | None = None,
    ) -> None: ...

class PQN(_PQN):
    """Fits a layer-normalised Q to the lambda-returns of each rollout, and then drops it.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: Learn values as `(value - baseline) / spread`, which follow the run's
            rewards. `auto` does as far as the units call for it, and a mapping fixes the two.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        joint_actions: Value each combination of discrete action dimensions. `auto` does so for
            up to 256 combinations.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        q_lambda: The lambda of the Q(lambda) returns. 0 is one-step Q-learning.
        learn_scale: Multiply all values by one learned factor.
        rollout_steps: Steps of each environment in a rollout.
        epochs: Passes over each rollout.
        batch_size: Steps in a minibatch, over all devices. `null` is the whole rollout.
        lr: The learning rate.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        max_grad_norm: The limit on the norm of each optimiser's gradient.
        epsilon_start: The chance of a random action at first.
        epsilon_end: The chance of a random action at the end of its linear fall.
        epsilon_fraction: The share of `total_steps` that the fall takes.
        compile: Compile the update with torch.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = "auto",
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        joint_actions: bool | Literal["auto"] = "auto",
        bonus: BonusConfig | None = None,
        q_lambda: float = 0.95,
        learn_scale: bool = True,
        rollout_steps: int = 64,
        epochs: int = 4,
        batch_size: int | None = 256,
        lr: float = 0.002,
        lr_schedule: Literal["constant", "linear"] = "linear",
        max_grad_norm: float | None = 10.0,
        epsilon_start: float = 1.0,
        epsilon_end: float = 0.2,
        epsilon_fraction: float = 0.2,
        compile: bool = False,
    ) -> None: ...

class SAC(_SAC):
    """Maximises return plus entropy, at the temperature that keeps the entropy on target.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: Learn values as `(value - baseline) / spread`, which follow the run's
            rewards. `auto` does as far as the units call for it, and a mapping fixes the two.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        lr: The learning rate.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        batch_size: Transitions in an update, over all devices.
        rollout_steps: Steps of each environment in a rollout.
        updates_per_rollout: Gradient steps after each rollout.
        learning_starts: Steps of uniformly random actions before the first update.
        buffer_size: Transitions in the replay buffer, over all devices. A buffer too large for
            the machine is refused at the start.
        save_buffer: Keep the buffer in checkpoints. Without it, a resumed run collects
            `learning_starts` steps with its policy before it learns again.
        n_step: Rewards summed before bootstrapping. A window stops early at an episode's end
            and at the newest step.
        prioritized: Draw transitions in proportion to their TD error's size, to the power
            `priority_exponent`.
        priority_exponent: That power. 0 is uniform.
        priority_correction: The power of the importance weights, which rises to 1 over the run.
        her: Hindsight replay, for a goal environment.
        her_ratio: The share of replayed transitions that get a new goal.
        compile: Compile the update with torch.
        critics: The size of the ensemble of critics.
        tau: How far a target network moves towards its source at each of its updates.
        critic_lr: The critics' learning rate. `null` is `lr`.
        initial_temperature: The weight of the policy's entropy at first.
        learn_temperature: `false` holds the temperature at that value.
        target_entropy: The entropy that the temperature aims for. `null` is minus the number of
            action dimensions, or half of that for `xqc`.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = "auto",
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        lr: float = 0.001,
        lr_schedule: Literal["constant", "linear"] = "constant",
        batch_size: int = 256,
        rollout_steps: int = 4,
        updates_per_rollout: int = 16,
        learning_starts: int = 1000,
        buffer_size: int = 100000,
        save_buffer: bool = True,
        n_step: int = 1,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        priority_correction: float = 0.4,
        her: bool = False,
        her_ratio: float = 0.8,
        compile: bool = False,
        critics: int = 2,
        tau: float = 0.005,
        critic_lr: float | None = None,
        initial_temperature: float = 1.0,
        learn_temperature: bool = True,
        target_entropy: float | None = None,
    ) -> None: ...

class TD3(_TD3):
    """Fits the critics to the minimum of smoothed targets, and updates the actor less often.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: Learn values as `(value - baseline) / spread`, which follow the run's
            rewards. `auto` does as far as the units call for it, and a mapping fixes the two.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        lr: The learning rate.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        batch_size: Transitions in an update, over all devices.
        rollout_steps: Steps of each environment in a rollout.
        updates_per_rollout: Gradient steps after each rollout.
        learning_starts: Steps of uniformly random actions before the first update.
        buffer_size: Transitions in the replay buffer, over all devices. A buffer too large for
            the machine is refused at the start.
        save_buffer: Keep the buffer in checkpoints. Without it, a resumed run collects
            `learning_starts` steps with its policy before it learns again.
        n_step: Rewards summed before bootstrapping. A window stops early at an episode's end
            and at the newest step.
        prioritized: Draw transitions in proportion to their TD error's size, to the power
            `priority_exponent`.
        priority_exponent: That power. 0 is uniform.
        priority_correction: The power of the importance weights, which rises to 1 over the run.
        her: Hindsight replay, for a goal environment.
        her_ratio: The share of replayed transitions that get a new goal.
        compile: Compile the update with torch.
        critics: The size of the ensemble of critics.
        tau: How far a target network moves towards its source at each of its updates.
        critic_lr: The critics' learning rate. `null` is `lr`.
        exploration_noise: The standard deviation of the noise on actions while collecting.
        target_noise: The standard deviation of the noise on the target's action.
        target_noise_clip: The limit on that noise.
        policy_delay: Updates of the critics for each one of the actor.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = "auto",
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        lr: float = 0.001,
        lr_schedule: Literal["constant", "linear"] = "constant",
        batch_size: int = 256,
        rollout_steps: int = 4,
        updates_per_rollout: int = 16,
        learning_starts: int = 1000,
        buffer_size: int = 100000,
        save_buffer: bool = True,
        n_step: int = 1,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        priority_correction: float = 0.4,
        her: bool = False,
        her_ratio: float = 0.8,
        compile: bool = False,
        critics: int = 2,
        tau: float = 0.005,
        critic_lr: float | None = None,
        exploration_noise: float = 0.1,
        target_noise: float = 0.2,
        target_noise_clip: float = 0.5,
        policy_delay: int = 2,
    ) -> None: ...

class TQC(_TQC):
    """SAC whose critics give quantiles of the return, `[quantile, member, batch]`.

    Dropping the largest of them, in place of taking the least critic, keeps values from inflating.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: Learn values as `(value - baseline) / spread`, which follow the run's
            rewards. `auto` does as far as the units call for it, and a mapping fixes the two.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        lr: The learning rate.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        batch_size: Transitions in an update, over all devices.
        rollout_steps: Steps of each environment in a rollout.
        updates_per_rollout: Gradient steps after each rollout.
        learning_starts: Steps of uniformly random actions before the first update.
        buffer_size: Transitions in the replay buffer, over all devices. A buffer too large for
            the machine is refused at the start.
        save_buffer: Keep the buffer in checkpoints. Without it, a resumed run collects
            `learning_starts` steps with its policy before it learns again.
        n_step: Rewards summed before bootstrapping. A window stops early at an episode's end
            and at the newest step.
        prioritized: Draw transitions in proportion to their TD error's size, to the power
            `priority_exponent`.
        priority_exponent: That power. 0 is uniform.
        priority_correction: The power of the importance weights, which rises to 1 over the run.
        her: Hindsight replay, for a goal environment.
        her_ratio: The share of replayed transitions that get a new goal.
        compile: Compile the update with torch.
        critics: The size of the ensemble of critics.
        tau: How far a target network moves towards its source at each of its updates.
        critic_lr: The critics' learning rate. `null` is `lr`.
        initial_temperature: The weight of the policy's entropy at first.
        learn_temperature: `false` holds the temperature at that value.
        target_entropy: The entropy that the temperature aims for. `null` is minus the number of
            action dimensions, or half of that for `xqc`.
        quantiles: The quantiles that each critic gives.
        dropped_quantiles: How many of the largest are left out of the target, for each critic.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = "auto",
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        lr: float = 0.001,
        lr_schedule: Literal["constant", "linear"] = "constant",
        batch_size: int = 256,
        rollout_steps: int = 4,
        updates_per_rollout: int = 16,
        learning_starts: int = 1000,
        buffer_size: int = 100000,
        save_buffer: bool = True,
        n_step: int = 1,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        priority_correction: float = 0.4,
        her: bool = False,
        her_ratio: float = 0.8,
        compile: bool = False,
        critics: int = 2,
        tau: float = 0.005,
        critic_lr: float | None = None,
        initial_temperature: float = 1.0,
        learn_temperature: bool = True,
        target_entropy: float | None = None,
        quantiles: int = 25,
        dropped_quantiles: int = 2,
    ) -> None: ...

class XQC(_XQC):
    """SAC with batch norm, weights of unit length, and critics that learn by cross-entropy.

    Args:
        env: A Gymnasium id, a function that returns an env, or the `env` section of a config.
        total_steps: The environment steps to train for, summed over all envs and devices.
        seed: Every random stream of the run derives from it.
        network: The `network` section of a config.
        eval: The `eval` section of a config.
        dataset: Recorded episodes to learn from: a path, or the `dataset` section of a config.
        log_every_steps: The steps between reports of training metrics. By default it is 1% of
            `total_steps`, at most 10,000.
        fast_path: Whether to record the update once and replay it. See docs/fast-path.md.
        gamma: The discount.
        normalize_rewards: Learn values as `(value - baseline) / spread`, which follow the run's
            rewards. `auto` does as far as the units call for it, and a mapping fixes the two.
        reward_scale: Multiplies the rewards that are learned from, after clipping and
            normalising. Logged returns stay raw.
        reward_clip: Learn from rewards clipped to plus or minus this.
        bonus: Adds an exploration bonus, such as `{name: rnd}`.
        lr: The learning rate.
        lr_schedule: `linear` takes the learning rates to zero at `total_steps`.
        batch_size: Transitions in an update, over all devices.
        rollout_steps: Steps of each environment in a rollout.
        updates_per_rollout: Gradient steps after each rollout.
        learning_starts: Steps of uniformly random actions before the first update.
        buffer_size: Transitions in the replay buffer, over all devices. A buffer too large for
            the machine is refused at the start.
        save_buffer: Keep the buffer in checkpoints. Without it, a resumed run collects
            `learning_starts` steps with its policy before it learns again.
        n_step: Rewards summed before bootstrapping. A window stops early at an episode's end
            and at the newest step.
        prioritized: Draw transitions in proportion to their TD error's size, to the power
            `priority_exponent`.
        priority_exponent: That power. 0 is uniform.
        priority_correction: The power of the importance weights, which rises to 1 over the run.
        her: Hindsight replay, for a goal environment.
        her_ratio: The share of replayed transitions that get a new goal.
        compile: Compile the update with torch.
        critics: The size of the ensemble of critics.
        tau: How far a target network moves towards its source at each of its updates.
        critic_lr: The critics' learning rate. `null` is `lr`.
        initial_temperature: The weight of the policy's entropy at first.
        learn_temperature: `false` holds the temperature at that value.
        target_entropy: The entropy that the temperature aims for. `null` is minus the number of
            action dimensions, or half of that for `xqc`.
        atoms: The values that each critic gives a probability to.
        policy_delay: Updates of the critics for each one of the actor.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | EnvConfig | Mapping[str, Any],
        total_steps: int = 100000,
        *,
        seed: int = 0,
        network: NetworkConfig | Mapping[str, Any] | None = None,
        eval: EvalConfig | Mapping[str, Any] | None = None,
        dataset: str | Path | DatasetConfig | Mapping[str, Any] | None = None,
        log_every_steps: int | None = None,
        fast_path: bool = True,
        gamma: float = 0.99,
        normalize_rewards: bool | Literal["auto"] | RewardUnits = "auto",
        reward_scale: float = 1.0,
        reward_clip: float | None = None,
        bonus: BonusConfig | None = None,
        lr: float = 0.001,
        lr_schedule: Literal["constant", "linear"] = "linear",
        batch_size: int = 128,
        rollout_steps: int = 4,
        updates_per_rollout: int = 16,
        learning_starts: int = 1000,
        buffer_size: int = 100000,
        save_buffer: bool = True,
        n_step: int = 1,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        priority_correction: float = 0.4,
        her: bool = False,
        her_ratio: float = 0.8,
        compile: bool = False,
        critics: int = 2,
        tau: float = 0.03,
        critic_lr: float | None = None,
        initial_temperature: float = 0.01,
        learn_temperature: bool = True,
        target_entropy: float | None = None,
        atoms: int = 101,
        policy_delay: int = 3,
    ) -> None: ...
