"""The `moves` observation: features of each of an agent's moves, and a vector about the agent.

It has no compass directions, so what is learned about one corridor applies to all. An agent knows
the whole map, but only those other agents that are in its field of view.
"""

import numpy as np
from numba import njit

from lightning_rl.mapf.grid import NONE, WAIT, Scene
from lightning_rl.mapf.heuristics import (
    MAX_DETOUR,
    count_branches,
    count_exits,
    hinders,
    swap_partner,
)

OWN_SIZE = 9
CORRIDOR, TRAFFIC, RIVALS, MOVE_SIZE = 14, 18, 31, 35  # where each part of a move's row starts
_LONGEST_CORRIDOR = 24


@njit(cache=True)
def fill_moves(
    radius: int,
    successors: np.ndarray,
    distances: np.ndarray,
    cells: np.ndarray,
    points: np.ndarray,
    previous: np.ndarray,
    failed: np.ndarray,
    away: np.ndarray,
    has_next_goal: np.ndarray,
    costs: np.ndarray,
    moves: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """Write one world's `moves`, `[N, actions, MOVE_SIZE]`, and `vectors`; both start as zeros.

    `previous` is where each agent stood a step ago, and `costs` are those of `fill_route_costs`.
    """
    agents = len(cells)
    priority = away * agents - np.arange(agents)  # PIBT's order
    waited = np.minimum(np.log1p(away) / 5, 1.0)
    seen, in_sight = np.full(len(successors), NONE, np.int32), np.empty(agents, np.int32)
    scene = Scene(successors, distances, seen)  # an agent sees only those in its field of view
    for agent in range(agents):
        here, to_goal, count, ahead_of = cells[agent], distances[agent], 0, 0
        for other in range(agents):
            down, right = points[other, 0] - points[agent, 0], points[other, 1] - points[agent, 1]
            if max(abs(down), abs(right)) <= radius:
                seen[cells[other]], in_sight[count], count = other, cells[other], count + 1
                ahead_of += priority[agent] >= priority[other]
        own, best = vectors[agent], costs[agent, 1:].min()
        own[0], own[1] = to_goal[here] == 0, 1 / (1 + 0.5 * to_goal[here])
        own[2], own[3], own[4] = min(1.0, to_goal[here] / 24), failed[agent], has_next_goal[agent]
        own[5], own[6], own[7] = waited[agent], ahead_of / count, min(1.0, count / 32)
        own[8] = min(1.0, count_branches(successors, NONE, here)[0] / 4)
        for action in range(successors.shape[1]):
            cell, move = successors[here, action], moves[agent, action]
            if cell == NONE:
                continue
            move[0], move[1], move[2] = action == WAIT, to_goal[cell] == 0, cell == previous[agent]
            _describe_rivals(scene, priority, agent, cell, move[RIVALS:])
            if action == WAIT:
                continue
            move[3], move[4] = to_goal[cell] < to_goal[here], costs[agent, action] == best
            move[5] = min(1.0, (costs[agent, action] - best) / 3)
            move[6], move[7] = costs[agent, action] / MAX_DETOUR, seen[cell] != NONE
            move[8] = cell - here == here - previous[agent]
            move[9] = hinders(scene, here, cell)
            move[10] = count_exits(scene, here, cell)[0] > 1
            _describe_corridor(scene, agent, here, cell, move[CORRIDOR:])
            _describe_traffic(
                scene, priority, waited, previous, failed, agent, here, cell, move[TRAFFIC:]
            )
            if to_goal[cell] < to_goal[here]:
                follower = swap_partner(scene, agent, here, cell, has_next_goal[agent])
                move[11] = follower != NONE
                for way in range(1, successors.shape[1] if follower != NONE else 0):
                    neighbour = successors[here, way]
                    if neighbour != NONE:
                        moves[agent, way, 12] = neighbour == cells[follower]
                        moves[agent, way, 13] = (
                            distances[follower, neighbour] < distances[follower, here]
                        )
        for index in range(count):
            seen[in_sight[index]] = NONE


@njit(cache=True)
def _describe_rivals(
    scene: Scene, priority: np.ndarray, agent: int, cell: int, out: np.ndarray
) -> None:
    """Write the free space around `cell`, and whether other agents want it."""
    successors, distances, seen = scene
    for action in range(1, successors.shape[1]):
        neighbour = successors[cell, action]
        if neighbour == NONE:
            continue
        other = seen[neighbour]
        if other == NONE:
            out[0] += 1 / (successors.shape[1] - 1)
        elif other != agent and distances[other, cell] < distances[other, neighbour]:
            out[1] = 1
            out[2] = max(out[2], priority[other] > priority[agent])
            out[3] = max(out[3], distances[other, cell] == 0)


@njit(cache=True)
def _describe_corridor(scene: Scene, agent: int, behind: int, cell: int, out: np.ndarray) -> None:
    """Write the distance to the next junction, and whether a dead end or the goal comes first."""
    ways = 1
    for length in range(1, _LONGEST_CORRIDOR + 1):
        exits, onward = count_exits(scene, behind, cell)
        ways = max(ways, count_branches(scene.successors, behind, cell)[0])
        out[0], out[1], out[2] = 1 / length, exits == 0, exits == 0 and ways == 1
        out[3] = max(out[3], scene.distances[agent, cell] == 0)
        if exits != 1:
            return
        behind, cell = cell, onward


@njit(cache=True)
def _describe_traffic(
    scene: Scene,
    priority: np.ndarray,
    waited: np.ndarray,
    previous: np.ndarray,
    failed: np.ndarray,
    agent: int,
    behind: int,
    cell: int,
    out: np.ndarray,
) -> None:
    """Write features of the agents before the next junction: of the first, and then of all."""
    successors, distances, seen = scene
    here, met = behind, 0
    for length in range(1, _LONGEST_CORRIDOR + 1):
        other = seen[cell]
        if other == agent:
            return
        if other != NONE:
            resting = distances[other, cell] == 0
            oncoming = distances[other, behind] < distances[other, cell]
            outranks = priority[other] > priority[agent]
            if met == 0:
                out[0], out[1], out[2], out[3] = 1 / length, resting, oncoming, outranks
                out[4], out[5] = waited[other] - waited[agent], failed[other]
                out[6] = previous[other] != cell and previous[other] != behind
                out[7] = distances[other, here] == 0
            met += 1
            kind = 8 if resting else 9 if oncoming else 10
            out[kind] = min(1.0, out[kind] + 1 / 3)
            if oncoming and outranks:
                out[11], out[12] = 1, max(out[12], met == length)  # it pushes an unbroken queue
        ways, onward = count_branches(successors, behind, cell)
        if ways != 1:
            return
        behind, cell = cell, onward
