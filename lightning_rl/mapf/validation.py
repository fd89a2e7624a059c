"""A check of finished plans that shares no code with the world or the planners."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Point = tuple[int, int]


def find_faults(
    grid: ArrayLike, starts: ArrayLike, goals: Any, paths: ArrayLike, diagonal: bool = False
) -> list[str]:
    """Check paths against the rules of the world.

    Args:
        grid: The map, a boolean array `[H, W]` where True is blocked.
        starts: Each agent's (row, column), `[N, 2]`.
        goals: Each agent's goal, `[N, 2]`. With a list of goals per agent, paths may end anywhere.
        paths: Each agent's position at each step, `[T + 1, N, 2]`.
        diagonal: Whether diagonal moves are allowed.

    Returns:
        A message for every violation. The list is empty for a valid solution.
    """
    free = set(_points(np.argwhere(~np.asarray(grid, bool))))
    steps = [_points(step) for step in np.asarray(paths)]
    faults = []
    if not steps or steps[0] != _points(starts):
        faults.append("the paths do not begin at the starts")
    if np.ndim(goals[0]) == 1 and (not steps or steps[-1] != _points(goals)):
        faults.append("the paths do not end at the goals")
    for time, points in enumerate(steps):
        faults += [f"step {time}: {fault}" for fault in _bad_places(free, points)]
    for time, (before, after) in enumerate(pairwise(steps), start=1):
        faults += [f"step {time}: {fault}" for fault in _bad_moves(free, before, after, diagonal)]
    return faults


def count_goals(goals: Any, paths: ArrayLike) -> list[int]:
    """How many goals of its list each agent reached, in order and at most one a step."""
    counts = []
    for own, path in zip(goals, np.swapaxes(np.asarray(paths), 0, 1), strict=True):
        wanted, count = _points(own), 0
        for point in _points(path[1:]):
            count += count < len(wanted) and point == wanted[count]
        counts.append(count)
    return counts


def _points(pairs: ArrayLike) -> list[Point]:
    return [(row, column) for row, column in np.asarray(pairs).tolist()]


def _bad_places(free: set[Point], points: list[Point]) -> Iterator[str]:
    first_at: dict[Point, int] = {}
    for agent, point in enumerate(points):
        if point not in free:
            yield f"agent {agent} is on a wall or off the map"
        other = first_at.setdefault(point, agent)
        if other != agent:
            yield f"agents {other} and {agent} share a cell"


def _bad_moves(
    free: set[Point], before: list[Point], after: list[Point], diagonal: bool
) -> Iterator[str]:
    first_through: dict[Point, int] = {}  # moves that swap or cross have the same midpoint
    for agent, ((row, column), (to_row, to_column)) in enumerate(zip(before, after, strict=True)):
        rows, columns = abs(to_row - row), abs(to_column - column)
        midpoint = row + to_row, column + to_column  # doubled, to stay in integers
        if (max(rows, columns) if diagonal else rows + columns) > 1:
            yield f"agent {agent} jumps"
        elif rows and columns and not {(row, to_column), (to_row, column)} <= free:
            yield f"agent {agent} cuts the corner of a wall"
        elif first_through.setdefault(midpoint, agent) != agent:
            yield f"agents {first_through[midpoint]} and {agent} pass through each other"
