"""The grid as a graph. Compiled code names a cell by its flat index, `row * width + column`."""

import numpy as np
from numba import njit

# Action -> (row, column) offset: wait, up, right, down, left, then the optional diagonals.
MOVES = np.array([(0, 0), (-1, 0), (0, 1), (1, 0), (0, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)])
WAIT = 0
NONE = -1  # no cell, or no agent
UNREACHABLE = 1 << 28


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


def successor_table(grid: np.ndarray, diagonal: bool = False) -> np.ndarray:
    """`[cells, actions]`: where each action leads, or `NONE`. A diagonal cuts no wall's corner."""
    table = np.full((grid.size, count_actions(diagonal)), NONE, np.int32)
    _link_cells(grid, table)
    return table


@njit(cache=True)
def _link_cells(grid: np.ndarray, table: np.ndarray) -> None:
    height, width = grid.shape
    for row in range(height):
        for column in range(width):
            for action in range(table.shape[1]):
                y, x = row + MOVES[action, 0], column + MOVES[action, 1]
                if not (0 <= y < height and 0 <= x < width):
                    continue
                if not (grid[row, column] or grid[y, x] or grid[row, x] or grid[y, column]):
                    table[row * width + column, action] = y * width + x


def distance_table(successors: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """`[agents, cells]`: the fewest moves from each cell to each goal, or `UNREACHABLE`."""
    distances = np.full((len(goals), len(successors)), UNREACHABLE, np.int32)
    _breadth_first(successors, goals, distances, np.empty(len(successors), np.int32))
    return distances


@njit(cache=True)
def _breadth_first(
    successors: np.ndarray, goals: np.ndarray, distances: np.ndarray, queue: np.ndarray
) -> None:
    for agent in range(len(goals)):
        queue[0] = goals[agent]
        distances[agent, goals[agent]] = 0
        head, tail = 0, 1
        while head < tail:
            cell = queue[head]
            head += 1
            for action in range(1, successors.shape[1]):
                beside = successors[cell, action]
                if beside != NONE and distances[agent, beside] == UNREACHABLE:
                    distances[agent, beside] = distances[agent, cell] + 1
                    queue[tail] = beside
                    tail += 1


@njit(cache=True)
def crossing(source: int, target: int, width: int) -> tuple[int, int]:
    """The two cells whose diagonal crosses the move, or `NONE` twice for a straight move."""
    right = target % width - source % width
    if right == 0 or target - source == right:
        return NONE, NONE
    return source + right, target - right


@njit(cache=True)
def meets_on_the_way(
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
