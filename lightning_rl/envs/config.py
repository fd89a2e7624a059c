"""The `env` section of a config."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from lightning_rl.envs.rewards import Objective
from lightning_rl.envs.spaces import DEFAULT_MAX_ITEMS
from lightning_rl.errors import SettingError
from lightning_rl.plugins import Plugin, copy_arguments
from lightning_rl.schema import (
    Condition,
    NonNegative,
    NonNegativeInt,
    PositiveInt,
    Range,
    parse,
    setting,
    to_plain,
)
from lightning_rl.schema.convert import ARGUMENTS, field_values

NO_ENV = "none"  # as the id of a run that learns from a dataset alone
# Keys that have no bearing on what a return means.
SAME_TASK = (
    "num_envs",
    "vectorization",
    "workers",
    "step_timeout",
    "info_keys",
    "max_items",
    "max_edges",
)
_OUR_METRICS = {"return", "length", "length_mean"} | {
    f"return_{x}" for x in ("mean", "std", "min", "max")
}


WITH_REPLAY = Condition("with a replay buffer", lambda run: hasattr(run.settings, "save_buffer"))
_NO_WORKERS = Condition(
    "without env.vectorization=subprocess",
    lambda run: not any(env.has_workers for env in run.env_configs),
)


@dataclass(frozen=True, kw_only=True)
class PixelsConfig:
    """The `env.pixels` section: how a game's screen becomes a stack of small frames."""

    skip: PositiveInt = 4
    """Frames for which an action is held. Their rewards are summed."""
    grey: bool = True
    """One channel a frame, in place of three."""
    size: Annotated[int, Range(8, 1024)] = 84
    """The side of the square frame."""
    stack: Annotated[int, Range(1, 64)] = 4
    """Frames in an observation, oldest first."""
    sticky: Annotated[float, Range(ge=0, lt=1)] | None = None
    """The chance that a frame repeats the last frame's action. `null` is the Atari id's own, and
    otherwise 0."""

    @property
    def channels(self) -> int:
        """Of one frame."""
        return 1 if self.grey else 3

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of an observation."""
        return self.stack * self.channels, self.size, self.size


@dataclass(frozen=True, kw_only=True)
class EnvConfig:
    """Which environment to build, and how many copies over all ranks."""

    id: Any
    """A Gymnasium id, `module:Id`, `module:callable` or `path/to/file.py:callable`. `env:
    CartPole-v1` is short for it. A callable with a `num_envs` parameter gives a [vector
    environment](batched-environments.md). With `bc` and `iql` it defaults to the dataset's, and
    `none` is no environment."""
    num_envs: PositiveInt = 8
    """Copies stepped together, split evenly over the devices."""
    kwargs: dict[str, Any] = field(default_factory=dict, metadata=ARGUMENTS)
    """Arguments of the environment."""
    wrappers: list[Plugin] = field(default_factory=list)
    """[Plug-ins](configuration.md#plug-ins) put around each copy, innermost first."""
    pixels: PixelsConfig | None = None
    """The [pixel pipeline](pixels.md). `{}` turns it on with its defaults."""
    observation_keys: list[str] = field(default_factory=list)
    """The [parts of a `Dict` observation](observations.md#picking-parts) to use, of an environment
    or a dataset, as dotted keys. `[]` is all of them."""
    max_items: PositiveInt = setting(DEFAULT_MAX_ITEMS, resume="fixed")
    """The longest observed [`Sequence`](observations.md), or the most nodes of a `Graph`."""
    max_edges: PositiveInt | None = setting(None, resume="fixed")
    """The most edges of a `Graph`. `null` is 8 for each of `max_items` and at least 512, but no
    more than `max_items` squared."""
    reward: list[Objective] = setting([], resume="fixed", resume_when=WITH_REPLAY)
    """[Weighted `info` keys](lexicographic.md) to use in place of the environment's reward: one
    objective, or a ranked list."""
    max_episode_steps: PositiveInt | None = None
    """A time limit, in place of the registered one."""
    observation_noise: NonNegative = 0.0
    """Standard deviation of Gaussian noise added to a float `Box` observation."""
    action_bounds: tuple[float, float] | None = setting(None, resume="weights")
    """`[low, high]` for a `Box` of actions that has no bounds, which SAC, TD3 and others need."""
    use_action_mask: bool = setting(True, resume="fixed", resume_when=WITH_REPLAY)
    """Obey an [action mask](action-masks.md) where the environment gives one."""
    info_keys: list[str] = field(default_factory=list)
    """Keys of `info` to [log for each episode](curricula.md#logging-your-own-numbers)."""
    schedule: dict[str, list[tuple[NonNegativeInt, int | float]]] = field(default_factory=dict)
    """Attributes of the environment to [change during training](curricula.md#a-schedule), each with
    its `[step, value]` pairs."""
    vectorization: Literal["auto", "in_process", "subprocess", "native"] = "auto"
    """[How the copies are stepped](environments.md#stepping-many-at-once)."""
    vmas_agents: Literal["joint", "separate"] = "joint"
    """In a VMAS scenario, one policy moves the whole team, or [each agent acts on its
    own](multi-agent.md). It has no effect on other environments."""
    workers: PositiveInt | None = setting(None, unused=_NO_WORKERS)
    """Processes for each device with `subprocess`, or Atari's threads. `null` is one for each
    core."""
    step_timeout: Annotated[float, Range(gt=0, le=1e6)] | None = None
    """Seconds after which a step or reset that hangs [stops the
    run](environments.md#when-an-environment-fails)."""

    def __post_init__(self) -> None:
        if not (callable(self.id) or (isinstance(self.id, str) and self.id)):
            raise SettingError(
                "env.id",
                "env.id must be a Gymnasium id such as CartPole-v1, or a function that returns "
                f"an env, not {self.id!r}",
            )
        if self.action_bounds and not self.action_bounds[0] < self.action_bounds[1]:
            raise SettingError(
                "env.action_bounds",
                f"env.action_bounds is [low, high] with low < high, not {list(self.action_bounds)}",
            )
        if not all(self.reward):
            raise SettingError(
                "env.reward",
                "env.reward has an objective with no terms; [] is the env's own reward",
            )
        for key in _OUR_METRICS.intersection(self.info_keys):
            raise SettingError(
                "env.info_keys", f"env.info_keys: '{key}' is the name of a metric of our own"
            )
        for name, points in self.schedule.items():
            steps = [step for step, _ in points]
            if steps != sorted(set(steps)):
                raise SettingError(
                    f"env.schedule.{name}",
                    f"env.schedule.{name} needs [step, value] pairs whose steps rise, not {steps}",
                )
        # An empty list takes an inherited attribute off the schedule.
        object.__setattr__(self, "schedule", {k: x for k, x in self.schedule.items() if x})

    def unscheduled(self, names: Collection[str]) -> "EnvConfig":
        """This section with the schedule leaving these attributes alone."""
        return replace(self, schedule={k: x for k, x in self.schedule.items() if k not in names})

    @classmethod
    def from_shorthand(cls, value: Any) -> "EnvConfig":
        return cls(id=value)

    def overlaid(self, changes: Mapping[str, Any], key: str) -> "EnvConfig":
        """This section with `changes` laid over it. They stand at `key` in the config."""
        base = field_values(self) | {"pixels": to_plain(self.pixels)}
        return parse(EnvConfig, overlay(base, copy_arguments(dict(changes))), key)

    @property
    def task(self) -> dict[str, Any]:
        """All that bears on what a return means, as plain data."""
        keys = [key for key in field_values(self) if key not in ("id", *SAME_TASK)]
        return {key: to_plain(getattr(self, key)) for key in ("name", *keys)}

    @property
    def has_workers(self) -> bool:
        """Whether `workers` may be read: by subprocesses, or by Atari's own vector env."""
        may_be_atari = self.vectorization == "auto" and self.pixels is not None
        return may_be_atari or self.vectorization in ("subprocess", "native")

    @property
    def name(self) -> str:
        """What messages call this environment."""
        return str(getattr(self.id, "__name__", self.id))


def overlay(base: Any, own: Any) -> Any:
    """`own` keys over those of `base`; mappings merge, and all else replaces."""
    if not (isinstance(base, Mapping) and isinstance(own, Mapping)):
        return own
    return {**base, **{key: overlay(base.get(key), value) for key, value in own.items()}}
