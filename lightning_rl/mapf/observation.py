"""What an agent sees: a window of the map around it, and a vector on it and its neighbours."""

import numpy as np
from numba import njit

from lightning_rl.mapf.grid import NONE
from lightning_rl.mapf.move_features import MOVE_SIZE, OWN_SIZE
from lightning_rl.mapf.sight import Sight

CHANNELS = 5
AGENTS, OWN_GOAL, OTHER_GOALS, OBSTACLES, COST_TO_GO = range(CHANNELS)
NEAR = 2  # agents within this many rows and columns are described in the vector
OWN_FEATURES = 4


def shapes(sight: Sight, actions: int) -> tuple[tuple[int, ...], int]:
    """The shape of an agent's window, or of its table of moves, and the size of its vector."""
    square = sight.field_of_view, sight.field_of_view
    if sight.observation == "moves":
        return (actions, MOVE_SIZE), OWN_SIZE
    if sight.observation == "paper":
        return (*square, CHANNELS - 1), 3
    return (*square, CHANNELS), OWN_FEATURES + actions + (2 * NEAR + 1) ** 2 * (2 * actions + 2)


def goal_vectors(offsets: np.ndarray) -> np.ndarray:
    """The paper's vector: the unit direction of the goal, and its distance in a straight line."""
    length = np.linalg.norm(offsets, axis=-1, keepdims=True)
    parts = offsets / np.maximum(length, 1), np.minimum(length / 16, 1)
    return np.concatenate(parts, axis=-1, dtype=np.float32)


@njit(cache=True)
def fill_windows(
    distances: np.ndarray,
    walls: np.ndarray,
    occupant: np.ndarray,
    cells: np.ndarray,
    goals: np.ndarray,
    windows: np.ndarray,
) -> None:
    """Write `windows`, `[B, N, side, side, channels]`, which must start as zeros."""
    side, has_costs = windows.shape[2], windows.shape[4] > COST_TO_GO
    radius = side // 2
    worlds, height, width = walls.shape
    for world in range(worlds):
        for agent in range(cells.shape[1]):
            window = windows[world, agent]
            own = distances[world, agent, cells[world, agent]]
            top, left = cells[world, agent] // width - radius, cells[world, agent] % width - radius
            for y in range(side):
                for x in range(side):
                    row, column = top + y, left + x
                    if not (0 <= row < height and 0 <= column < width) or walls[world, row, column]:
                        window[y, x, OBSTACLES] = 1
                        continue
                    distance = distances[world, agent, row * width + column]
                    if has_costs:
                        window[y, x, COST_TO_GO] = max(-1.0, min(1.0, (distance - own) * 0.125))
                    if distance == 0:
                        window[y, x, OWN_GOAL] = 1
                    other = occupant[world, row * width + column]
                    if other != NONE and other != agent:
                        window[y, x, AGENTS] = 1
                        goal_y = max(0, min(side - 1, goals[world, other] // width - top))
                        goal_x = max(0, min(side - 1, goals[world, other] % width - left))
                        window[goal_y, goal_x, OTHER_GOALS] = 1


@njit(cache=True)
def fill_vectors(
    successors: np.ndarray,
    distances: np.ndarray,
    walls: np.ndarray,
    occupant: np.ndarray,
    cells: np.ndarray,
    goals: np.ndarray,
    last_moves: np.ndarray,
    failed: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """Write `vectors`, `[B, N, features]`, which must start as zeros.

    First the unit direction and the distance to the goal, whether the last move failed, and which
    actions lead into a wall. Then a block for each near cell, the agent's own included, about its
    occupant: which actions suit it, its last move, how near its goal is, and what it would lose by
    standing where this agent does.
    """
    worlds, height, width = walls.shape
    actions = successors.shape[2]
    for world in range(worlds):
        for agent in range(cells.shape[1]):
            vector, here = vectors[world, agent], cells[world, agent]
            row, column = here // width, here % width
            down, right = goals[world, agent] // width - row, goals[world, agent] % width - column
            length = max(1.0, (down * down + right * right) ** 0.5)
            vector[0], vector[1] = down / length, right / length
            vector[2] = min(1.0, distances[world, agent, here] / 16)
            vector[3] = failed[world, agent]
            for action in range(actions):
                vector[OWN_FEATURES + action] = successors[world, here, action] == NONE
            at = OWN_FEATURES + actions
            for y in range(row - NEAR, row + NEAR + 1):
                for x in range(column - NEAR, column + NEAR + 1):
                    other = NONE
                    if 0 <= y < height and 0 <= x < width:
                        other = occupant[world, y * width + x]
                    if other != NONE:
                        cell = y * width + x
                        distance = distances[world, other, cell]
                        vector[at] = distance == 0
                        for action in range(1, actions):
                            neighbour = successors[world, cell, action]
                            if neighbour != NONE and distances[world, other, neighbour] < distance:
                                vector[at + action] = 1
                        vector[at + actions + last_moves[world, other]] = 1
                        vector[at + 2 * actions] = 1 / (1 + 0.5 * distance)
                        gain = distances[world, other, here] - distance
                        vector[at + 2 * actions + 1] = max(-1.0, min(1.0, gain / 2))
                    at += 2 * actions + 2
