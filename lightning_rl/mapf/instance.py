"""One path-finding problem: checked when a user supplies it, or drawn at random."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from lightning_rl.errors import InputError
from lightning_rl.mapf.grid import to_points

MAX_AGENTS = 2_000
MAX_SIDE = 2_048
MAX_TABLE = 250_000_000  # agents x cells: the distance tables then take 1 GB


class AgentError(InputError):
    """An error in one agent's start or goal. A file reader uses `agent` to name the line."""

    def __init__(self, agent: int, problem: str) -> None:
        super().__init__(agent, problem)
        self.agent = agent
        self.problem = problem

    def __str__(self) -> str:
        return f"agent {self.agent}: {self.problem}"


class Instance(NamedTuple):
    """A bool `[H, W]` grid (True is blocked), with `[N, 2]` starts and goals as (row, column).

    The goals of a lifelong instance are `[N, K, 2]`.
    """

    grid: np.ndarray
    starts: np.ndarray
    goals: np.ndarray

    @property
    def is_lifelong(self) -> bool:
        return self.goals.ndim == 3


def check_size(agents: int, height: int, width: int) -> None:
    limits = {
        "cells along a side": (max(height, width), MAX_SIDE),
        "agents": (agents, MAX_AGENTS),
        "agents x cells": (agents * height * width, MAX_TABLE),
    }
    for what, (count, limit) in limits.items():
        if count > limit:
            raise InputError(f"{count:,} {what} is over the size limit of {limit:,}")


def checked_instance(grid: ArrayLike, starts: ArrayLike, goals: ArrayLike) -> Instance:
    """Build an instance, checking that starts and goals are free, distinct and connected."""
    walls = _numbers(grid, "grid")
    if walls.ndim != 2 or walls.size == 0 or not np.isin(walls, (0, 1)).all():
        raise InputError("grid must be a 2-D array of booleans, with True for a blocked cell")
    ends = checked_points(starts, "starts"), checked_points(goals, "goals")
    instance = Instance(walls.astype(bool), *ends)
    if len(instance.starts) != len(instance.goals):
        raise InputError(f"there are {len(instance.starts)} starts and {len(instance.goals)} goals")
    check_size(len(instance.starts), *walls.shape)
    check_room(instance.grid, len(instance.starts), "the map")
    _check_cells(instance.grid, instance.starts, "start")
    _check_cells(instance.grid, instance.goals, "goal")
    regions, _ = ndimage.label(~instance.grid)
    apart = regions[tuple(instance.starts.T)] != regions[tuple(instance.goals.T)]
    if apart.any():
        raise AgentError(int(apart.argmax()), "walls cut its goal off from its start")
    return instance


def _numbers(values: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a rectangular array of numbers") from None


def checked_points(values: ArrayLike, name: str) -> np.ndarray:
    points = _numbers(values, name)
    if points.ndim != 2 or points.shape[1] != 2 or len(points) == 0:
        raise InputError(f"{name} must be one or more (row, column) pairs; got {points.shape}")
    if not (np.abs(points) < 2**53).all() or (points % 1).any():
        raise InputError(f"{name} must hold whole numbers")
    return points.astype(np.int64)


def _check_cells(grid: np.ndarray, points: np.ndarray, name: str) -> None:
    height, width = grid.shape
    owners: dict[tuple[int, int], int] = {}
    for agent, (row, column) in enumerate(points.tolist()):
        place = f"its {name} (row {row}, column {column})"
        if not (0 <= row < height and 0 <= column < width):
            raise AgentError(agent, f"{place} is outside the {height} rows and {width} columns")
        if grid[row, column]:
            raise AgentError(agent, f"{place} is on a wall")
        owner = owners.setdefault((row, column), agent)
        if owner != agent:
            raise AgentError(agent, f"{place} is also the {name} of agent {owner}")


def random_instance(rng: np.random.Generator, size: int, density: float, agents: int) -> Instance:
    """Independent obstacles, distinct starts, and distinct goals in their starts' components.

    Obstacles are cleared at random if they leave fewer free cells than there are agents.
    """
    if not 1 <= agents <= size * size:
        raise InputError(f"{agents} agents cannot be placed on a {size}x{size} grid")
    noise = rng.random((size, size))
    grid = noise < min(density, np.partition(noise, -agents, axis=None)[-agents])
    return place_agents(rng, grid, agents)


def place_agents(rng: np.random.Generator, grid: np.ndarray, agents: int) -> Instance:
    """Distinct starts anywhere on the map, and distinct goals in their starts' components."""
    check_room(grid, agents, "the map")
    regions = ndimage.label(~grid)[0].ravel()
    starts = rng.permutation(np.flatnonzero(regions))[:agents]
    goals = np.empty_like(starts)
    homes = regions[starts]
    for region in sorted(set(homes.tolist())):
        inside = homes == region
        goals[inside] = rng.permutation(np.flatnonzero(regions == region))[: inside.sum()]
    return Instance(grid, to_points(starts, grid.shape[1]), to_points(goals, grid.shape[1]))


def check_room(grid: np.ndarray, agents: int, name: str) -> None:
    free = np.count_nonzero(~grid)
    if free < agents:
        raise InputError(f"{name} has {free:,} free cells, too few for {agents:,} agents")
