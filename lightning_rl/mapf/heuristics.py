"""Local rules for ranking an agent's moves, shared by LaCAM, the expert and the observation.

Under PIBT, two agents that must pass each other in a corridor push back and forth for ever. The
remedy is a swap (Okumura, IJCAI 2023): one retreats to the nearest junction and the other follows.
"""

import numpy as np
from numba import njit

from lightning_rl.mapf.grid import NONE, Scene

MAX_DETOUR = 12  # in steps; a route with a longer detour counts as no route


@njit(cache=True)
def rank_moves(
    scene: Scene, now: np.ndarray, preferences: np.ndarray, followers: np.ndarray
) -> None:
    """Fill the `preferences` and `followers` of `pibt_step`, breaking ties at random.

    An agent prefers cells nearer its goal, and reverses that order if it must retreat for a swap.
    """
    successors, distances, _ = scene
    keys = np.empty(successors.shape[1])
    for agent in range(len(now)):
        here, count = now[agent], 0
        for action in range(successors.shape[1]):
            preferences[agent, action] = NONE
            cell = successors[here, action]
            if cell == NONE:
                continue
            key, slot = distances[agent, cell] + np.random.random(), count
            while slot > 0 and keys[slot - 1] > key:
                keys[slot], preferences[agent, slot] = keys[slot - 1], preferences[agent, slot - 1]
                slot -= 1
            keys[slot], preferences[agent, slot] = key, cell
            count += 1
        followers[agent] = NONE
        best = preferences[agent, 0]
        if best == here:
            continue
        followers[agent] = swap_partner(scene, agent, here, best, False)
        if followers[agent] != NONE:
            for slot in range(count // 2):
                last = count - 1 - slot
                preferences[agent, slot], preferences[agent, last] = (
                    preferences[agent, last],
                    preferences[agent, slot],
                )


@njit(cache=True)
def swap_partner(scene: Scene, agent: int, here: int, best: int, has_next_goal: bool) -> int:
    """Find the neighbour for whom `agent` must retreat instead of moving to `best`, or `NONE`.

    An agent that `has_next_goal` will not rest on its goal, so it retreats only from a dead end.
    """
    successors, _, occupant = scene
    follower = NONE
    for action in range(1, successors.shape[1]):
        cell = successors[here, action]
        if cell == NONE or occupant[cell] == NONE:
            continue
        if has_next_goal and not (cell == best and _is_dead_end(successors, here, best)):
            continue
        other = occupant[cell] + 0  # an int64 like `agent`, so that Numba compiles one version
        pusher, pushed = (agent, other) if cell == best else (other, agent)
        if _needs_swap(scene, pusher, pushed, here, best) and (cell == best or follower == NONE):
            follower = other
    return follower


@njit(cache=True)
def count_branches(successors: np.ndarray, behind: int, cell: int) -> tuple[int, int]:
    """Count the neighbours of `cell` other than `behind`, ignoring agents, and return one."""
    ways, onward = 0, cell
    for action in range(1, successors.shape[1]):
        neighbour = successors[cell, action]
        if neighbour != NONE and neighbour != behind:
            ways, onward = ways + 1, neighbour
    return ways, onward


@njit(cache=True)
def _is_dead_end(successors: np.ndarray, here: int, cell: int) -> bool:
    behind = here
    while cell != here:
        ways, onward = count_branches(successors, behind, cell)
        if ways != 1:
            return ways == 0
        behind, cell = cell, onward
    return False


@njit(cache=True)
def _needs_swap(scene: Scene, pusher: int, pushed: int, here: int, best: int) -> bool:
    """Whether moving from `here` to `best` would trap `pushed`, and there is a junction behind."""
    distances = scene.distances
    behind, ahead = here, best
    while distances[pusher, ahead] < distances[pusher, behind]:
        exits, onward = count_exits(scene, behind, ahead)
        if exits > 1:
            return False
        if exits == 0:
            break
        behind, ahead = ahead, onward
    if distances[pushed, behind] >= distances[pushed, ahead]:
        return False
    if 0 < distances[pusher, behind] <= distances[pusher, ahead]:
        return False
    behind, ahead = best, here
    while ahead != best:
        exits, onward = count_exits(scene, behind, ahead)
        if exits != 1:
            return exits > 1
        behind, ahead = ahead, onward
    return False


@njit(cache=True)
def count_exits(scene: Scene, behind: int, cell: int) -> tuple[int, int]:
    """As `count_branches`, but skip dead ends in which an agent rests on its goal."""
    successors, distances, occupant = scene
    exits, onward = 0, cell
    for action in range(1, successors.shape[1]):
        neighbour = successors[cell, action]
        if neighbour == NONE or neighbour == behind:  # noqa: SIM109 (Numba has no mixed tuples)
            continue
        is_taken = occupant[neighbour] != NONE and distances[occupant[neighbour], neighbour] == 0
        if is_taken and count_branches(successors, cell, neighbour)[0] == 0:
            continue
        exits, onward = exits + 1, neighbour
    return exits, onward


@njit(cache=True)
def fill_route_costs(
    scene: Scene, width: int, radius: int, cells: np.ndarray, costs: np.ndarray
) -> None:
    """Fill `costs`, `[N, actions]`, with the detour of the best route that starts with each move.

    A route never returns to the agent's cell. Each visible agent that it meets, resting on its
    goal or head-on, adds one step. A* searches until it reaches the goal or leaves the window.
    """
    successors, distances, occupant = scene
    actions = successors.shape[1]
    seen = np.zeros(len(successors), np.int32)
    stacks = np.empty(
        (MAX_DETOUR, (2 * radius + 3) ** 2 * actions), np.int32
    )  # one for each detour
    heights = np.empty(MAX_DETOUR, np.int32)
    rows, columns = np.empty(len(successors), np.int32), np.empty(len(successors), np.int32)
    for row in range(len(successors) // width):
        for column in range(width):
            rows[row * width + column], columns[row * width + column] = row, column
    search = 0
    for agent in range(len(cells)):
        here, to_goal = cells[agent], distances[agent]
        for first in range(1, actions):
            costs[agent, first] = MAX_DETOUR
            if successors[here, first] == NONE:
                continue
            search += 1
            heights[:] = 0
            stacks[0, 0], heights[0], lost = here, 1, 0
            while lost < MAX_DETOUR:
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
                    neighbour = successors[cell, action]
                    if neighbour == NONE or seen[neighbour] == search:
                        continue
                    if cell == here and action != first:
                        continue
                    later, other = (
                        lost + 1 + to_goal[neighbour] - to_goal[cell],
                        occupant[neighbour],
                    )
                    if other != NONE and radius >= max(
                        abs(rows[neighbour] - rows[here]), abs(columns[neighbour] - columns[here])
                    ):
                        left = distances[other, neighbour]
                        later += left == 0 or distances[other, cell] < left
                    if later < MAX_DETOUR:
                        stacks[later, heights[later]] = neighbour
                        heights[later] += 1


@njit(cache=True)
def hinders(scene: Scene, here: int, cell: int) -> bool:
    """Whether a move from `here` to `cell` stays on the path of a neighbour that is passing."""
    successors, distances, occupant = scene
    for action in range(1, successors.shape[1]):
        neighbour = successors[here, action]
        if neighbour == NONE or neighbour == cell or occupant[neighbour] == NONE:  # noqa: SIM109
            continue
        other = occupant[neighbour]
        passing = distances[other, here]
        if distances[other, cell] < passing and passing < distances[other, neighbour]:
            return True
    return False
