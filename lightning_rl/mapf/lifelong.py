"""Lifelong instances, whose `goals` are `[N, K, 2]`: a list for each agent, padded with `NONE`."""

import json
from collections.abc import Sized
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from lightning_rl.errors import InputError
from lightning_rl.files import decode, user_path
from lightning_rl.mapf.grid import NONE, to_cells, to_points
from lightning_rl.mapf.instance import AgentError, Instance, checked_instance, checked_points
from lightning_rl.schema import PositiveInt
from lightning_rl.schema.convert import convert

MAX_POSITIONS = 20_000_000  # steps x agents: the paths then take 320 MB


def checked_steps(steps: int, agents: int) -> int:
    steps = convert(PositiveInt, steps, "steps")
    if steps * agents > MAX_POSITIONS:
        raise InputError(
            f"{steps * agents:,} steps x agents is over the size limit of {MAX_POSITIONS:,}"
        )
    return steps


def checked_lifelong(grid: ArrayLike, starts: ArrayLike, goals: Any) -> Instance:
    """Build a lifelong instance, checking that every agent can reach each goal in its list.

    Lists may differ in length, and agents may share goals.
    """
    grid, starts, _ = checked_instance(grid, starts, starts)
    if not _is_list(goals):
        raise InputError("goals must be [N, K, 2]: a list of (row, column) pairs for each agent")
    if len(goals) == 0:
        raise InputError("the goal list is empty")
    if len(goals) != len(starts):
        raise InputError(f"there are {len(starts)} starts and {len(goals)} goal lists")
    regions, _ = ndimage.label(~grid)
    lists = [_checked_list(regions, agent, starts[agent], own) for agent, own in enumerate(goals)]
    padded = np.full((len(lists), max(map(len, lists)), 2), NONE)
    for agent, own in enumerate(lists):
        padded[agent, : len(own)] = own
    return Instance(grid, starts, padded)


def _is_list(value: Any) -> bool:
    is_sized = isinstance(value, Sized) and not isinstance(value, str | dict | set)
    return is_sized and getattr(value, "ndim", 1) > 0


def _checked_list(regions: np.ndarray, agent: int, start: np.ndarray, goals: Any) -> np.ndarray:
    if _is_list(goals) and len(goals) == 0:
        raise AgentError(agent, "its goal list is empty")
    try:
        points = checked_points(goals, "its goal list")
    except InputError as error:
        raise AgentError(agent, str(error)) from None
    height, width = regions.shape
    inside = np.asarray(((points >= 0) & (points < regions.shape)).all(-1))
    region = regions[tuple((points * inside[:, None]).T)]
    faults = {
        f"is outside the {height} rows and {width} columns": ~inside,
        "is on a wall": region == 0,
        "is out of reach: walls cut it off from the start": region != regions[tuple(start)],
    }
    for problem, found in faults.items():
        if found.any():
            index = int(found.argmax())
            row, column = points[index]
            raise AgentError(agent, f"its goal {index} (row {row}, column {column}) {problem}")
    return points


def with_random_goals(rng: np.random.Generator, instance: Instance, count: int) -> Instance:
    """Extend each agent's goal to a list of `count`, with random cells that it can reach.

    A goal differs from the one before it, unless the agent can reach only one cell.
    """
    width = instance.grid.shape[1]
    regions, first = ndimage.label(~instance.grid)[0].ravel(), to_cells(instance.goals, width)
    goals = np.empty((len(first), count), np.int64)
    for region in np.unique(regions[first]):
        cells, inside = np.flatnonzero(regions == region), regions[first] == region
        # Drawn a goal at a time, so that a longer run begins with the goals of a shorter one.
        stream = np.random.default_rng(rng.integers(2**63))
        hops = stream.integers(1, max(len(cells), 2), (count, inside.sum())).T
        hops[:, 0] = np.searchsorted(cells, first[inside])
        goals[inside] = cells[hops.cumsum(-1) % len(cells)]
    return instance._replace(goals=to_points(goals, width))


def with_goal_file(instance: Instance, path: Path) -> Instance:
    """Replace the goals by those of a JSON file: a list of `[row, column]` pairs per agent.

    The file may have lists for more agents, or be a saved plan with a `goals` field.
    """
    try:
        lists = json.loads(decode(user_path(path).read_bytes()).strip() or "[]")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if isinstance(lists, dict):
        lists = lists.get("goals")
    if isinstance(lists, list):
        lists = lists[: len(instance.starts)]
    try:
        return checked_lifelong(instance.grid, instance.starts, lists)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
