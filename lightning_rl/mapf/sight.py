"""Which observation agents get, and how far they see."""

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
