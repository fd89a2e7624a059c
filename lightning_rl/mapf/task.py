"""The distribution of instances that a fleet trains on."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np

from lightning_rl.errors import InputError, SettingError
from lightning_rl.files import user_path
from lightning_rl.mapf import layouts
from lightning_rl.mapf.instance import (
    Instance,
    check_room,
    check_size,
    place_agents,
    random_instance,
)
from lightning_rl.mapf.lifelong import with_random_goals
from lightning_rl.mapf.movingai import read_map
from lightning_rl.mapf.sight import ObservationKind, Sight
from lightning_rl.mapf.world import World
from lightning_rl.schema import Fraction, NonNegative, PositiveInt, Range

MAX_STEPS = 256

Kind = Literal["random", "maze", "rooms", "warehouse"]
Density = Fraction | tuple[Fraction, Fraction, Fraction]  # low, mode, high

_SIZES = [10, 10, 15, 20]
_DENSITIES: dict[str, Density] = {"random": (0.0, 0.2, 0.3), "maze": 1 / 3}
_CELLS_PER_AGENT = {"random": 1, "maze": 2, "rooms": 2, "warehouse": 3}  # so that agents always fit


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A kind of generated map. What it leaves out comes from the task."""

    kind: Kind
    size: list[PositiveInt] | None = None  # each episode samples one
    density: Density | None = None

    def check(self, agents: int) -> None:
        sizes, each = self.size or [], _CELLS_PER_AGENT[self.kind]
        if not sizes or agents * each > min(sizes) ** 2:
            cells = "a cell" if each == 1 else f"{each} cells, walls included,"
            raise SettingError(
                "env.kwargs.size",
                f"every size in {sizes} needs {cells} for each of {agents} agents: the "
                f"{self.kind} layout could have too few free cells",
            )
        if self.kind != "random" and min(sizes) < layouts.SMALLEST:
            raise SettingError(
                "env.kwargs.size", f"the {self.kind} layout needs a size from {layouts.SMALLEST} up"
            )
        if isinstance(self.density, tuple) and sorted(self.density) != list(self.density):
            raise SettingError(
                "env.kwargs.density",
                f"density must be one number or [low, mode, high], not {list(self.density)}",
            )
        if self.density is not None and self.kind not in _DENSITIES:
            raise SettingError("env.kwargs.layouts", f"the {self.kind} layout has no density")

    def draw(self, rng: np.random.Generator, agents: int) -> Instance:
        assert self.size
        given = self.density or 0.0
        low, mode, high = given if isinstance(given, tuple) else [given] * 3
        density = rng.triangular(low, mode, high) if low < high else low
        size = self.size[rng.integers(len(self.size))]
        if self.kind == "random":
            return random_instance(rng, size, density, agents)
        if self.kind == "maze":
            return place_agents(rng, layouts.maze(rng, size, density), agents)
        generate = layouts.rooms if self.kind == "rooms" else layouts.warehouse
        return place_agents(rng, generate(rng, size), agents)


@dataclass(frozen=True, kw_only=True)
class GridTask:
    """`env.kwargs`. The defaults are the paper's training mix."""

    agents: PositiveInt = 8
    layouts: list[Kind | Layout] | None = None  # `random`, unless there are `maps`
    maps: list[str] = field(default_factory=list)  # .map files, or folders of them
    size: list[PositiveInt] | None = None
    density: Density | None = None
    lifelong: bool | Fraction = False  # or the share of episodes that are
    observation: ObservationKind = "window"
    field_of_view: Annotated[int, Range(ge=5, le=41)] = 11
    diagonal: bool = False
    finish_bonus: NonNegative = 0.0

    def __post_init__(self) -> None:
        if self.field_of_view % 2 == 0:
            raise SettingError(
                "env.kwargs.field_of_view",
                f"field_of_view is the side of a square around the agent, so it must be odd, not "
                f"{self.field_of_view}",
            )
        if self.finish_bonus and self.lifelong == 1:
            key = "env.kwargs.finish_bonus"
            raise SettingError(key, f"{key} has no effect, as lifelong episodes do not finish")
        if not self._generated and not self.maps:
            raise SettingError(
                "env.kwargs.layouts",
                "there are neither layouts nor maps to play; set env.kwargs.maps=my.map",
            )
        for layout in self._generated:
            layout.check(self.agents)
        try:
            check_size(self.agents, *self.shape)
        except SettingError:
            raise
        except InputError as error:
            raise SettingError("env.kwargs", str(error)) from None

    @cached_property
    def _generated(self) -> list[Layout]:
        """The layouts, each with its size and density filled in."""
        named = self.layouts if self.layouts is not None else [] if self.maps else ["random"]
        given = [each if isinstance(each, Layout) else Layout(kind=each) for each in named]  # type: ignore[arg-type]
        users = {
            "size": [each for each in given if each.size is None],
            "density": [each for each in given if each.density is None and each.kind in _DENSITIES],
        }
        unused = [f"env.kwargs.{x}" for x in users if getattr(self, x) is not None and not users[x]]
        if unused:
            raise SettingError(
                unused[0],
                f"no layout or map here takes {' or '.join(unused)}; give "
                f"{' '.join(f'{key}=null' for key in unused)}, or a layout that does, such as "
                "env.kwargs.layouts=random",
            )
        filled = []
        for layout in given:
            if layout in users["density"]:
                usual = _DENSITIES[layout.kind]
                layout = replace(layout, density=usual if self.density is None else self.density)
            if layout.size is None:
                layout = replace(layout, size=_SIZES if self.size is None else self.size)
            filled.append(layout)
        return filled

    @cached_property
    def _grids(self) -> list[np.ndarray]:
        grids = []
        try:
            for path in map(user_path, self.maps):
                inside = path.glob("[!.]*.[mM][aA][pP]")
                files = sorted(inside) if path.is_dir() else [path]
                if not files:
                    raise InputError(f"{path} holds no .map file")
                for file in files:
                    grids.append(read_map(file))
                    check_room(grids[-1], self.agents, str(file))
        except InputError as error:
            raise SettingError("env.kwargs.maps", str(error)) from None
        return grids

    @property
    def sight(self) -> Sight:
        return Sight(self.observation, self.field_of_view)

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns that hold any instance."""
        squares = [(size, size) for layout in self._generated for size in layout.size or []]
        heights, widths = zip(*squares, *(grid.shape for grid in self._grids), strict=True)
        return max(heights), max(widths)

    def warnings(self, steps: int) -> Iterator[str]:
        """Yield warnings about `maps`, for episodes of at most `steps` steps."""
        if self.maps and self._generated:
            yield (
                f"env.kwargs.maps gets {len(self._grids)} in every "
                f"{len(self._grids) + len(self._generated)} episodes, and generated layouts the "
                "rest; for the maps alone, give 'env.kwargs.layouts=[]'"
            )
        if self.maps and self.lifelong < 1:
            rng = np.random.default_rng(0)
            worlds = (
                World.of([place_agents(rng, x, self.agents)], self.diagonal) for x in self._grids
            )
            longest = max(int(world.distance_left().max()) for world in worlds)
            if longest > steps:
                yield (
                    f"a trip on env.kwargs.maps can take {longest} steps, so episodes of {steps} "
                    f"will seldom succeed; try env.max_episode_steps={2 * longest}"
                )

    def draw(self, rng: np.random.Generator, steps: int = MAX_STEPS) -> Instance:
        """Sample an instance, uniformly over layouts and maps, with lifelong goals for `steps`."""
        sources: list[Layout | np.ndarray] = [*self._generated, *self._grids]
        source = sources[rng.integers(len(sources))]
        if isinstance(source, Layout):
            instance = source.draw(rng, self.agents)
        else:
            instance = place_agents(rng, source, self.agents)
        if self.lifelong and rng.random() < self.lifelong:
            return with_random_goals(rng, instance, steps + 1)
        return instance
