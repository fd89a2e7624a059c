"""The keys of the `algorithm` section that every off-policy algorithm has."""

from dataclasses import dataclass
from typing import Literal

from lightning_rl.schema import Fraction, NonNegativeInt, Positive, PositiveInt


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings:
    gamma: Fraction = 0.99
    lr: Positive = 1e-3
    batch_size: PositiveInt = 128
    rollout_steps: PositiveInt = 4
    updates_per_rollout: PositiveInt = 4
    learning_starts: NonNegativeInt = 1_000

    buffer_size: PositiveInt = 100_000
    save_buffer: bool = True
    n_step: PositiveInt = 1
    prioritized: bool = False
    priority_exponent: Fraction = 0.6
    priority_correction: Fraction = 0.4  # rises to one over the run
    her: bool = False
    her_ratio: Fraction = 0.8

    normalize_rewards: bool | Literal["auto"] = "auto"
    reward_scale: Positive = 1.0
    reward_clip: Positive | None = None

    compile: bool = False
