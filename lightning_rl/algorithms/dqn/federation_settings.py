"""The `algorithm.federation` section of a config: the clients, and when they exchange."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from lightning_rl.envs.config import EnvConfig
from lightning_rl.errors import SettingError
from lightning_rl.schema import Condition, NonNegative, PositiveInt, Range, setting

KEY = "algorithm.federation"


def _when(text: str, test: Callable[["FederationSettings"], object]) -> Condition:
    return Condition(text, lambda run: test(run.settings.federation))


def _stored_meaning(clients: Any) -> object:
    """The clients' overrides of `env` that change what their replay buffers store."""
    listed = clients if isinstance(clients, list) else [{}] * clients
    return [(env.get("reward"), env.get("use_action_mask")) for env in listed]


_NEVER = _when(f"with {KEY}.sync=never", lambda x: x.sync == "never")
_BY_EPISODES = _when(f"with {KEY}.every_episodes", lambda x: x.every_episodes)
_NOT_AVERAGED = _when(f"with {KEY}.share=transitions", lambda x: x.share == "transitions")
_NOT_EXPONENTIAL = _when(f"without {KEY}.sync=exponential", lambda x: x.sync != "exponential")
_NOT_DETERMINANT = _when(f"without {KEY}.sync=determinant", lambda x: x.sync != "determinant")
_DETERMINANT = _when("if it becomes determinant", lambda x: x.sync == "determinant")


@dataclass(frozen=True, kw_only=True)
class FederationSettings:
    """`env` and the rest of `algorithm` describe each client, and the intervals count for one."""

    enabled: bool = True
    """`false` trains one ordinary learner, and ignores the other keys."""
    clients: Annotated[int, Range(1, 10_000)] | list[dict[str, Any]] = setting(
        4, resume="fixed", compare_by=_stored_meaning
    )
    """A number of clients on `env`, or a list with each one's overrides of `env`. A resume
    needs their number, and their `reward` and `use_action_mask`."""
    share: Literal["weights", "transitions", "both"] = setting(
        "weights", unused=_NEVER, resume="fixed"
    )
    """What a [round](federation.md#a-round) exchanges."""
    sync: Literal["periodic", "exponential", "determinant", "never"] = setting(
        "periodic", resume="fixed", resume_when=_DETERMINANT
    )
    """When a round is held: after each interval, after intervals that grow by `base`, when [the
    determinant rule](federation.md#the-determinant-rule) calls one, or never."""
    every_steps: PositiveInt = setting(1_000, unused=(_NEVER, _BY_EPISODES))
    """The interval, in steps for each client on average."""
    every_episodes: PositiveInt | None = setting(None, unused=_NEVER)
    """If set, the interval in finished episodes for each client on average."""
    base: Annotated[float, Range(gt=1)] = setting(1.6, unused=_NOT_EXPONENTIAL)
    """The growth factor of `exponential`."""
    threshold: NonNegative = setting(100.0, unused=_NOT_DETERMINANT)
    """Of the determinant rule. A higher one calls fewer rounds."""
    weighting: Literal["uniform", "samples", "score"] = setting("uniform", unused=_NEVER)
    """The clients' weights in the average: equal, by steps taken, or by the softmax of their
    standardised recent returns."""
    personal: list[str] = setting([], unused=(_NEVER, _NOT_AVERAGED))
    """Layers that are never averaged. An entry is any run of a parameter's dotted name, such as
    `readout` or `body.0`."""

    def __post_init__(self) -> None:
        if not self.clients:
            raise SettingError(f"{KEY}.clients", f"{KEY}.clients must not be empty")
        if self.enabled and self.share == "transitions" and self.weighting != "uniform":
            raise SettingError(
                f"{KEY}.weighting",
                f"{KEY}.weighting is about averaging, and {KEY}.share=transitions averages "
                "nothing; leave it out, or share both",
            )

    def __bool__(self) -> bool:
        return self.enabled

    @property
    def shares_weights(self) -> bool:
        return self.share != "transitions" and self.sync != "never"

    @property
    def shares_transitions(self) -> bool:
        return self.share != "weights" and self.sync != "never"

    def envs(self, inherited: EnvConfig) -> list[EnvConfig]:
        """Each client's env."""
        if isinstance(self.clients, int):
            return [inherited] * self.clients
        return [
            inherited.overlaid(own, f"{KEY}.clients.{number}")
            for number, own in enumerate(self.clients)
        ]

    def times_reached(self, steps: float, episodes: float) -> int:
        """How many times for a round have come, after this many steps and episodes a client.

        Under the determinant rule, these are the times at which it is asked.
        """
        intervals = (
            episodes / self.every_episodes if self.every_episodes else steps / self.every_steps
        )
        if self.sync == "never" or intervals < 1:
            return 0
        if self.sync != "exponential":
            return math.floor(intervals)
        return 1 + math.floor(math.log(intervals, self.base) + 1e-9)
