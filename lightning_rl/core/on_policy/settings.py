"""The keys of the `algorithm` section that A2C and PPO have in common."""

from dataclasses import dataclass
from typing import Any, Literal

from lightning_rl.core.bonus import BonusSettings
from lightning_rl.core.rewards import RewardNormalization, RewardSettings
from lightning_rl.core.schedules import Schedule
from lightning_rl.errors import SettingError
from lightning_rl.nn.distributions import GaussianHead
from lightning_rl.schema import (
    Condition,
    Fraction,
    NonNegative,
    NonNegativeInt,
    Positive,
    PositiveInt,
    setting,
)
from lightning_rl.schema.ranges import AdamBeta


def _has_only_discrete_actions(run: Any) -> bool:
    return not any(isinstance(module, GaussianHead) for module in run.policy.modules())


_DISCRETE = Condition("on discrete actions", _has_only_discrete_actions)
_ONE_AGENT = Condition("on an env of one agent", lambda run: not run.interface.team)
_WHOLE_EPISODES = Condition(
    "with algorithm.whole_episodes=true", lambda run: run.settings.whole_episodes
)
_NOT_ADAM = Condition(
    "without algorithm.optimizer=adam", lambda run: run.settings.optimizer != "adam"
)
_SIGMA_NOT_LEARNED = Condition(
    "without algorithm.sigma=learned", lambda run: run.settings.sigma != "learned"
)


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(BonusSettings, RewardSettings):
    gae_lambda: Fraction = 0.95
    """The lambda of generalised advantage estimation. 0 gives one-step errors, and 1 Monte Carlo
    returns."""
    entropy_weight: NonNegative = 0.0
    """Weight of the bonus for the policy's entropy."""
    value_weight: NonNegative = 0.5
    """Weight of the value loss."""
    normalize_advantages: bool = True
    """Standardise the advantages over each batch."""
    normalize_values: bool = setting(False, resume="weights")
    """The critic learns returns standardised by their running mean and deviation."""
    agent_id: bool = setting(True, unused=_ONE_AGENT, resume="weights")
    """In a [multi-agent environment](multi-agent.md), show each agent a one-hot id, so that agents
    with shared weights can take different roles."""

    rollout_steps: PositiveInt = setting(128, unused=_WHOLE_EPISODES)
    """Steps of each environment in a rollout."""
    whole_episodes: bool = False
    """Each environment plays [one episode a rollout](a2c.md#whole-episodes) instead."""
    weighting: Literal["steps", "episodes"] = "steps"
    """With whole episodes, whether all steps or all episodes count alike."""
    warmup_steps: NonNegativeInt = 0
    """An episode's first steps are left out of the loss, but not of the returns. It must be below
    the time limit."""

    normalize_rewards: RewardNormalization = "auto"
    """`auto` takes a baseline off the values and scales the returns, [as far as the units call for
    it](normalization.md). `true` divides rewards by the running deviation of the discounted return,
    and a mapping converts them to fixed units before that."""

    optimizer: Literal["adam", "rmsprop", "sgd"] = "adam"
    """The optimiser of actor and critic."""
    lr: Positive = 3e-4
    """The learning rate."""
    critic_lr: Positive | None = None
    """Gives the critic an optimiser of its own, at this rate. Shared layers stay with the
    actor's."""
    lr_schedule: Schedule = "constant"
    """`linear` takes the learning rates to zero at `total_steps`."""
    betas: tuple[AdamBeta, AdamBeta] = setting((0.9, 0.999), unused=_NOT_ADAM)
    """The decay rates of Adam's two moments."""
    max_grad_norm: Positive | None = 0.5
    """The limit on the norm of each optimiser's gradient."""
    max_grad_value: Positive | None = None
    """The limit on each element of the gradient."""
    critic_max_grad_value: Positive | None = None
    """The same for the critic's optimiser. It needs `critic_lr`."""

    sigma: Positive | Literal["learned", "state"] = setting(
        "learned",
        unused=_DISCRETE,
        resume="weights",
        compare_by=lambda sigma: sigma == "state",
        initializes=".log_sigma",
    )
    """Of a Gaussian policy: `learned` (one for each dimension), `state` (a network output in (0,
    1)) or a fixed number. Neither a resume nor `init_from` can change it to or from
    `state`."""
    initial_sigma: Positive = setting(
        1.0, unused=(_DISCRETE, _SIGMA_NOT_LEARNED), resume="initial", initializes=".log_sigma"
    )
    """Where a learned sigma starts."""
    tanh_mean: bool = setting(False, unused=_DISCRETE, resume="weights")
    """Keep the Gaussian's mean within the action bounds."""

    histograms: bool = False
    """Log percentiles of weights, gradients, means and sigmas."""
    compile: bool = False
    """[Compile the update](fast-path.md#compiling) with torch."""

    @property
    def adapts_reward_units(self) -> bool:
        return self.normalize_rewards == "auto" and super().adapts_reward_units

    def __post_init__(self) -> None:
        if not self.whole_episodes and self.weighting == "episodes":
            raise _needs("weighting", "whole_episodes=true")
        if self.critic_max_grad_value and not self.critic_lr:
            raise _needs("critic_max_grad_value", "critic_lr")


def _needs(key: str, other: str) -> SettingError:
    return SettingError(f"algorithm.{key}", f"algorithm.{key} needs algorithm.{other}")
