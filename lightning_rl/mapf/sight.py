"""The kind of observation that agents get, and their field of view."""

from dataclasses import dataclass
from typing import Literal

ObservationKind = Literal["window", "paper", "moves"]


@dataclass(frozen=True)
class Sight:
    observation: ObservationKind = "window"
    field_of_view: int = 11  # the side of the square around an agent

    @property
    def radius(self) -> int:
        return self.field_of_view // 2


DEFAULT_SIGHT = Sight()
