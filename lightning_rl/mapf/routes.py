"""What each move costs an agent once it counts the agents in sight as delays on its way."""

import numpy as np
from numba import njit

from lightning_rl.mapf.grid import NONE

WORST = 12  # extra steps; a dearer route counts as none


@njit(cache=True)
def fill_route_costs(
    width: int,
    radius: int,
    successors: np.ndarray,
    distances: np.ndarray,
    occupant: np.ndarray,
    cells: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Write `costs`, `[N, actions]`: the steps lost on the best route that starts with each move.

    A route never returns to the agent's cell, and loses a step for each agent that it meets at rest
    on its goal or head-on. It is searched by A* until it reaches the goal or leaves the window.
    """
    actions = successors.shape[1]
    seen = np.zeros(len(successors), np.int32)
    stacks = np.empty((WORST, (2 * radius + 3) ** 2 * actions), np.int32)  # one for each loss
    heights = np.empty(WORST, np.int32)
    rows, columns = np.empty(len(successors), np.int32), np.empty(len(successors), np.int32)
    for row in range(len(successors) // width):
        for column in range(width):
            rows[row * width + column], columns[row * width + column] = row, column
    search = 0
    for agent in range(len(cells)):
        here, to_goal = cells[agent], distances[agent]
        for first in range(1, actions):
            costs[agent, first] = WORST
            if successors[here, first] == NONE:
                continue
            search += 1
            heights[:] = 0
            stacks[0, 0], heights[0], lost = here, 1, 0
            while lost < WORST:
                if heights[lost] == 0:
                    lost += 1
                    continue
                heights[lost] -= 1
                cell = stacks[lost, heights[lost]]
                if seen[cell] == search:
                    continue
                seen[cell] = search
                apart = max(abs(rows[cell] - rows[here]), abs(columns[cell] - columns[here]))
                if apart > radius or (to_goal[cell] == 0 and cell != here):
                    costs[agent, first] = lost
                    break
                for action in range(1, actions):
                    beside = successors[cell, action]
                    if beside == NONE or seen[beside] == search:
                        continue
                    if cell == here and action != first:
                        continue
                    later, other = lost + 1 + to_goal[beside] - to_goal[cell], occupant[beside]
                    if other != NONE and radius >= max(
                        abs(rows[beside] - rows[here]), abs(columns[beside] - columns[here])
                    ):
                        left = distances[other, beside]
                        later += left == 0 or distances[other, cell] < left
                    if later < WORST:
                        stacks[later, heights[later]] = beside
                        heights[later] += 1


@njit(cache=True)
def hinders(
    successors: np.ndarray, distances: np.ndarray, occupant: np.ndarray, here: int, cell: int
) -> bool:
    """Whether a move from `here` to `cell` stays in the way of a neighbour coming through."""
    for action in range(1, successors.shape[1]):
        beside = successors[here, action]
        if beside == NONE or beside == cell or occupant[beside] == NONE:  # noqa: SIM109
            continue
        other = occupant[beside]
        passing = distances[other, here]
        if distances[other, cell] < passing and passing < distances[other, beside]:
            return True
    return False
