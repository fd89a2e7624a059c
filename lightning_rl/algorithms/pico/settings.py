"""The `algorithm` section for PICO, and what it makes of the `env` section."""

from dataclasses import dataclass, field, fields
from typing import Annotated, Any

from lightning_rl.envs.config import EnvConfig
from lightning_rl.errors import SettingError
from lightning_rl.mapf.network import Communication
from lightning_rl.mapf.task import GridTask
from lightning_rl.schema import (
    Fraction,
    NonNegative,
    NonNegativeInt,
    Positive,
    PositiveInt,
    Range,
    parse,
    to_plain,
)

ENV_ID = "lightning_rl.mapf:GridEnv"
_Beta = Annotated[float, Range(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class PicoSettings:
    channels: list[PositiveInt] = field(default_factory=lambda: [16])
    convolutions: PositiveInt = 1
    width: PositiveInt = 96
    message_size: PositiveInt = 16
    communication: Communication = "priority"

    rollout_steps: PositiveInt = 8
    priming_steps: NonNegativeInt = 30_000
    imitation_probability: Fraction = 0.5
    expert_max_steps: PositiveInt = 64
    expert_search_budget: PositiveInt = 1_000
    expert_shorten_budget: NonNegativeInt = 400

    gamma: Fraction = 0.95
    gae_lambda: Fraction = 0.8
    reward_scale: Positive = 0.2
    rl_weight: NonNegative = 1.0
    value_weight: NonNegative = 0.5
    entropy_weight: NonNegative = 0.01
    valid_weight: NonNegative = 0.5
    blocking_weight: NonNegative = 0.5
    on_goal_weight: NonNegative = 0.1
    priority_weight: NonNegative = 0.5

    lr: Positive = 3e-3
    lr_decay_steps: PositiveInt = 1_000_000
    anneal_fraction: Fraction = 0.5
    betas: tuple[_Beta, _Beta] = (0.9, 0.99)
    max_grad_norm: Positive | None = 1.0

    def __post_init__(self) -> None:
        if len(self.channels) > 2:
            raise SettingError(
                "algorithm.channels", "algorithm.channels can halve the 11x11 window only twice"
            )

    def lr_at(self, env_steps: float, progress: float) -> float:
        """The paper's inverse-square-root decay, then a straight line to zero at the run's end."""
        left = min((1 - progress) / self.anneal_fraction, 1.0) if self.anneal_fraction else 1.0
        return left * self.lr / (1 + env_steps / self.lr_decay_steps) ** 0.5


def read_task(env: EnvConfig) -> GridTask:
    if to_plain(env.id) not in (ENV_ID, "lightning_rl.mapf.env:GridEnv"):
        raise SettingError("env.id", f"pico trains only on env.id={ENV_ID}, not on {env.name}")
    refuse_changes("env", env, EnvConfig(id=env.id), "num_envs", "kwargs", "max_episode_steps")
    return parse(GridTask, env.kwargs, "env.kwargs")


def refuse_changes(section: str, given: Any, default: Any, *used: str) -> None:
    """Refuse a key of a shared section that would have no effect here."""
    for name in (each.name for each in fields(given) if each.name not in used):
        value, usual = getattr(given, name), getattr(default, name)
        if value != usual and not (usual == "auto" and value is False):
            raise SettingError(f"{section}.{name}", f"{section}.{name} does not apply to pico")
