"""The distribution of instances that a fleet trains on."""

from dataclasses import dataclass, field

import numpy as np

from lightning_rl.errors import InputError, SettingError
from lightning_rl.mapf.instance import Instance, check_size, random_instance
from lightning_rl.schema import Fraction, NonNegative, PositiveInt

MAX_STEPS = 256


@dataclass(frozen=True, kw_only=True)
class GridTask:
    """`env.kwargs`. The defaults are the paper's training mix."""

    agents: PositiveInt = 8
    size: list[PositiveInt] = field(default_factory=lambda: [10, 10, 15, 20])  # one is drawn
    density: Fraction | tuple[Fraction, Fraction, Fraction] = (0.0, 0.2, 0.3)  # low, mode, high
    diagonal: bool = False
    finish_bonus: NonNegative = 0.0

    def __post_init__(self) -> None:
        if not self.size or self.agents > min(self.size) ** 2:
            raise SettingError(
                "env.kwargs.size",
                f"every size in {self.size} needs a cell for each of {self.agents} agents",
            )
        if isinstance(self.density, tuple) and sorted(self.density) != list(self.density):
            raise SettingError(
                "env.kwargs.density",
                f"density must be one number or [low, mode, high], not {list(self.density)}",
            )
        try:
            check_size(self.agents, *self.shape)
        except InputError as error:
            raise SettingError("env.kwargs", str(error)) from None

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns that hold any instance."""
        return max(self.size), max(self.size)

    def draw(self, rng: np.random.Generator) -> Instance:
        low, mode, high = self.density if isinstance(self.density, tuple) else [self.density] * 3
        density = rng.triangular(low, mode, high) if low < high else low
        return random_instance(rng, self.size[rng.integers(len(self.size))], density, self.agents)
