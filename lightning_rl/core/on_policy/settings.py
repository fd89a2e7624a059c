"""The keys of the `algorithm` section that A2C and PPO have in common."""

from dataclasses import dataclass
from typing import Literal

from lightning_rl.core.schedules import Schedule
from lightning_rl.errors import SettingError
from lightning_rl.schema import Fraction, NonNegative, NonNegativeInt, Positive, PositiveInt
from lightning_rl.schema.ranges import AdamBeta


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings:
    gamma: Fraction = 0.99
    """The discount."""
    gae_lambda: Fraction = 0.95
    """The lambda of generalised advantage estimation. 0 gives one-step errors, and 1 Monte Carlo
    returns."""
    entropy_weight: NonNegative = 0.0
    """Weight of the bonus for the policy's entropy."""
    value_weight: NonNegative = 0.5
    """Weight of the value loss."""
    normalize_advantages: bool = True
    """Standardise the advantages over each batch."""
    normalize_values: bool = False
    """The critic learns returns standardised by their running mean and deviation."""
    agent_id: bool = True
    """In a [multi-agent environment](multi-agent.md), show each agent a one-hot id, so that agents
    with shared weights can take different roles."""

    rollout_steps: PositiveInt = 128
    """Steps of each environment in a rollout."""
    whole_episodes: bool = False
    """Each environment plays [one episode a rollout](a2c.md#whole-episodes) instead."""
    weighting: Literal["steps", "episodes"] = "steps"
    """With whole episodes, whether all steps or all episodes count alike."""
    warmup_steps: NonNegativeInt = 0
    """An episode's first steps are left out of the loss, but not of the returns. It must be below
    the time limit."""

    normalize_rewards: bool | Literal["auto"] = "auto"
    """Divide rewards by the running deviation of the discounted return. `auto` does [if the units
    call for it](normalization.md)."""
    reward_scale: Positive = 1.0
    """Multiplies the rewards that are learned from, after clipping and normalising. Logged returns
    stay raw."""
    reward_clip: Positive | None = None
    """Learn from rewards clipped to plus or minus this."""

    optimizer: Literal["adam", "rmsprop", "sgd"] = "adam"
    """The optimiser of actor and critic."""
    lr: Positive = 3e-4
    """The learning rate."""
    critic_lr: Positive | None = None
    """Gives the critic an optimiser of its own, at this rate. Shared layers stay with the
    actor's."""
    lr_schedule: Schedule = "constant"
    """`linear` takes the learning rates to zero at `total_steps`."""
    betas: tuple[AdamBeta, AdamBeta] = (0.9, 0.999)
    """The decay rates of Adam's two moments."""
    max_grad_norm: Positive | None = 0.5
    """The limit on the norm of each optimiser's gradient."""
    max_grad_value: Positive | None = None
    """The limit on each element of the gradient."""
    critic_max_grad_value: Positive | None = None
    """The same for the critic's optimiser. It needs `critic_lr`."""

    sigma: Positive | Literal["learned", "state"] = "learned"
    """Of a Gaussian policy: `learned` (one for each dimension), `state` (a network output in (0,
    1)) or a fixed number."""
    initial_sigma: Positive = 1.0
    """Where a learned sigma starts."""
    tanh_mean: bool = False
    """Keep the Gaussian's mean within the action bounds."""

    histograms: bool = False
    """Log percentiles of weights, gradients, means and sigmas."""
    compile: bool = False
    """[Compile the update](fast-path.md#compiling) with torch."""

    def __post_init__(self) -> None:
        if not self.whole_episodes and self.weighting == "episodes":
            raise _needs("weighting", "whole_episodes=true")
        if self.critic_max_grad_value and not self.critic_lr:
            raise _needs("critic_max_grad_value", "critic_lr")


def _needs(key: str, other: str) -> SettingError:
    return SettingError(f"algorithm.{key}", f"algorithm.{key} needs algorithm.{other}")
