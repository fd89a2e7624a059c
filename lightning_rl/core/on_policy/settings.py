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
    gae_lambda: Fraction = 0.95
    entropy_weight: NonNegative = 0.0
    value_weight: NonNegative = 0.5
    normalize_advantages: bool = True
    normalize_values: bool = False  # the critic learns returns standardised by running statistics
    agent_id: bool = True  # agents that share weights are each shown a one-hot id

    rollout_steps: PositiveInt = 128
    whole_episodes: bool = False
    weighting: Literal["steps", "episodes"] = "steps"
    warmup_steps: NonNegativeInt = 0

    normalize_rewards: bool | Literal["auto"] = "auto"
    reward_scale: Positive = 1.0
    reward_clip: Positive | None = None

    optimizer: Literal["adam", "rmsprop", "sgd"] = "adam"
    lr: Positive = 3e-4
    critic_lr: Positive | None = None  # gives the critic an optimiser of its own
    lr_schedule: Schedule = "constant"
    betas: tuple[AdamBeta, AdamBeta] = (0.9, 0.999)
    max_grad_norm: Positive | None = 0.5
    max_grad_value: Positive | None = None
    critic_max_grad_value: Positive | None = None

    sigma: Positive | Literal["learned", "state"] = "learned"
    initial_sigma: Positive = 1.0
    tanh_mean: bool = False

    histograms: bool = False
    compile: bool = False

    def __post_init__(self) -> None:
        if not self.whole_episodes and self.weighting == "episodes":
            raise _needs("weighting", "whole_episodes=true")
        if self.critic_max_grad_value and not self.critic_lr:
            raise _needs("critic_max_grad_value", "critic_lr")


def _needs(key: str, other: str) -> SettingError:
    return SettingError(f"algorithm.{key}", f"algorithm.{key} needs algorithm.{other}")
