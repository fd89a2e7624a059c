"""The `algorithm.federation` section of a config: the clients, and when they meet."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from lightning_rl.envs.config import EnvConfig
from lightning_rl.errors import SettingError
from lightning_rl.schema import NonNegative, PositiveInt, Range

KEY = "algorithm.federation"


@dataclass(frozen=True, kw_only=True)
class FederationSettings:
    """`env` and the rest of `algorithm` describe each client, and the intervals count for one."""

    enabled: bool = True
    """`false` trains one ordinary learner, and ignores the other keys."""
    clients: Annotated[int, Range(1, 10_000)] | list[dict[str, Any]] = 4
    """A number of clients on `env`, or a list with each one's overrides of `env`."""
    share: Literal["weights", "transitions", "both"] = "weights"
    """What a [round](federation.md#a-round) exchanges."""
    sync: Literal["periodic", "exponential", "determinant", "never"] = "periodic"
    """When a round is held: after each interval, after intervals that grow by `base`, when [the
    determinant rule](federation.md#the-determinant-rule) calls one, or never."""
    every_steps: PositiveInt = 1_000
    """The interval, in steps for each client on average."""
    every_episodes: PositiveInt | None = None
    """If set, the interval in finished episodes for each client on average."""
    base: Annotated[float, Range(gt=1)] = 1.6
    """The growth factor of `exponential`."""
    threshold: NonNegative = 100.0
    """Of the determinant rule. A higher one calls fewer rounds."""
    weighting: Literal["uniform", "samples", "score"] = "uniform"
    """The clients' weights in the average: equal, by steps taken, or by the softmax of their
    standardised recent returns."""
    personal: list[str] = field(default_factory=list)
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
