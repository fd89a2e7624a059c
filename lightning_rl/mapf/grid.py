"""The grid as a graph. Compiled code names a cell by its flat index, `row * width + column`."""

from typing import NamedTuple

import numpy as np
from numba import njit

# Action -> (row, column) offset: wait, up, right, down, left, then the optional diagonals.
MOVES = np.array([(0, 0), (-1, 0), (0, 1), (1, 0), (0, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)])
WAIT = 0
NONE = -1  # no cell, or no agent
UNREACHABLE = 1 << 28


class Scene(NamedTuple):
    """One world at one moment, in the form that compiled code takes."""

    successors: np.ndarray  # [cells, actions]: where each action leads, or `NONE`
    distances: np.ndarray  # [N, cells]: the fewest moves from each cell to each agent's goal
    occupant: np.ndarray  # [cells]: the agent in each cell, or `NONE`


def count_actions(diagonal: bool) -> int:
    return 9 if diagonal else 5


def to_cells(points: np.ndarray, width: int) -> np.ndarray:
    """`[..., 2]` (row, column) pairs as flat cells."""
    return (points[..., 0] * width + points[..., 1]).astype(np.int32)


def to_points(cells: np.ndarray, width: int) -> np.ndarray:
    """Flat cells as `[..., 2]` (row, column) pairs."""
    points = np.empty((*cells.shape, 2), np.int64)
    points[..., 0], points[..., 1] = np.divmod(cells, width)
    return points


@njit(cache=True)
def successor_table(grid: np.ndarray, actions: int) -> np.ndarray:
    """`[cells, actions]`: where each action leads, or `NONE`. A diagonal cuts no wall's corner."""
    table = np.full((grid.size, actions), NONE, np.int32)
    height, width = grid.shape
    for row in range(height):
        for column in range(width):
            for action in range(actions):
                y, x = row + MOVES[action, 0], column + MOVES[action, 1]
                if not (0 <= y < height and 0 <= x < width):
                    continue
                if not (grid[row, column] or grid[y, x] or grid[row, x] or grid[y, column]):
                    table[row * width + column, action] = y * width + x
    return table


@njit(cache=True)
def distance_table(successors: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """`[agents, cells]`: the fewest moves from each cell to each goal, or `UNREACHABLE`."""
    distances = np.full((len(goals), len(successors)), UNREACHABLE, np.int32)
    queue = np.empty(len(successors), np.int32)  # of a breadth-first search
    for agent in range(len(goals)):
        queue[0] = goals[agent]
        distances[agent, goals[agent]] = 0
        head, tail = 0, 1
        while head < tail:
            cell = queue[head]
            head += 1
            for action in range(1, successors.shape[1]):
                neighbour = successors[cell, action]
                if neighbour != NONE and distances[agent, neighbour] == UNREACHABLE:
                    distances[agent, neighbour] = distances[agent, cell] + 1
                    queue[tail] = neighbour
                    tail += 1
    return distances


@njit(cache=True)
def crossing(source: int, target: int, width: int) -> tuple[int, int]:
    """The two cells whose diagonal crosses the move, or `NONE` twice for a straight move."""
    right = target % width - source % width
    if right == 0 or target - source == right:
        return NONE, NONE
    return source + right, target - right


@njit(cache=True)
def swaps_or_crosses(
    source: int, target: int, width: int, occupant: np.ndarray, targets: np.ndarray
) -> bool:
    """Whether a move swaps with, or diagonally crosses, the move of another agent.

    `occupant[cell]` is who stands there now, and `targets[agent]` is where that agent goes.
    """
    if source == target:
        return False
    if occupant[target] != NONE and targets[occupant[target]] == source:
        return True
    one, other = crossing(source, target, width)
    if one == NONE:
        return False
    return (occupant[one] != NONE and targets[occupant[one]] == other) or (
        occupant[other] != NONE and targets[occupant[other]] == one
    )
