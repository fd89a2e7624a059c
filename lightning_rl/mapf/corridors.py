"""How LaCAM ranks an agent's moves: toward its goal, unless it must back out of a corridor.

Two agents that have to pass each other in a corridor push to and fro for ever under PIBT. The
cure (Okumura, IJCAI 2023) is for one to retreat to the nearest junction, pulling the other along.
"""

import numpy as np
from numba import njit

from lightning_rl.mapf.grid import NONE


@njit(cache=True)
def rank_moves(
    successors: np.ndarray,
    distances: np.ndarray,
    now: np.ndarray,
    occupant: np.ndarray,
    wishes: np.ndarray,
    followers: np.ndarray,
) -> None:
    """Fill in the `wishes` and `followers` that `pibt_step` takes. Ties fall at random."""
    keys = np.empty(successors.shape[1])
    for agent in range(len(now)):
        here, count = now[agent], 0
        for action in range(successors.shape[1]):
            wishes[agent, action] = NONE
            cell = successors[here, action]
            if cell == NONE:
                continue
            key, slot = distances[agent, cell] + np.random.random(), count
            while slot > 0 and keys[slot - 1] > key:
                keys[slot], wishes[agent, slot] = keys[slot - 1], wishes[agent, slot - 1]
                slot -= 1
            keys[slot], wishes[agent, slot] = key, cell
            count += 1
        followers[agent] = NONE
        best = wishes[agent, 0]
        if best == here:
            continue
        followers[agent] = follower_of(successors, distances, occupant, agent, here, best, False)
        if followers[agent] != NONE:
            for slot in range(count // 2):
                last = count - 1 - slot
                wishes[agent, slot], wishes[agent, last] = wishes[agent, last], wishes[agent, slot]


@njit(cache=True)
def follower_of(
    successors: np.ndarray,
    distances: np.ndarray,
    occupant: np.ndarray,
    agent: int,
    here: int,
    best: int,
    moves_on: bool,
) -> int:
    """The neighbour for whom `agent` must back out instead of going on to `best`, or `NONE`.

    One that `moves_on` from its goal blocks nobody there, and backs out only from a dead end.
    """
    follower = NONE
    for action in range(1, successors.shape[1]):
        cell = successors[here, action]
        if cell == NONE or occupant[cell] == NONE:
            continue
        if moves_on and not (cell == best and _is_dead_end(successors, here, best)):
            continue
        other = occupant[cell] + 0  # as wide as `agent`, so one compiled version serves both
        pusher, pushed = (agent, other) if cell == best else (other, agent)
        if _must_pass(successors, distances, occupant, pusher, pushed, here, best) and (
            cell == best or follower == NONE
        ):
            follower = other
    return follower


@njit(cache=True)
def ways_on(successors: np.ndarray, behind: int, cell: int) -> tuple[int, int]:
    """How many ways lead on from `cell` on the empty map, and one of them."""
    ways, onward = 0, cell
    for action in range(1, successors.shape[1]):
        beside = successors[cell, action]
        if beside != NONE and beside != behind:
            ways, onward = ways + 1, beside
    return ways, onward


@njit(cache=True)
def _is_dead_end(successors: np.ndarray, here: int, cell: int) -> bool:
    behind = here
    while cell != here:
        ways, onward = ways_on(successors, behind, cell)
        if ways != 1:
            return ways == 0
        behind, cell = cell, onward
    return False


@njit(cache=True)
def _must_pass(
    successors: np.ndarray,
    distances: np.ndarray,
    occupant: np.ndarray,
    pusher: int,
    pushed: int,
    here: int,
    best: int,
) -> bool:
    """Whether pushing on from `here` to `best` only traps `pushed`, and a junction is behind."""
    behind, ahead = here, best
    while distances[pusher, ahead] < distances[pusher, behind]:
        exits, onward = exits_from(successors, distances, occupant, behind, ahead)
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
        exits, onward = exits_from(successors, distances, occupant, behind, ahead)
        if exits != 1:
            return exits > 1
        behind, ahead = ahead, onward
    return False


@njit(cache=True)
def exits_from(
    successors: np.ndarray, distances: np.ndarray, occupant: np.ndarray, behind: int, cell: int
) -> tuple[int, int]:
    """How many ways lead on from `cell`, and one of them. A dead end with its owner in is none."""
    exits, onward = 0, cell
    for action in range(1, successors.shape[1]):
        beside = successors[cell, action]
        if beside == NONE or beside == behind:  # noqa: SIM109 (Numba has no mixed tuples)
            continue
        is_taken = occupant[beside] != NONE and distances[occupant[beside], beside] == 0
        if is_taken and ways_on(successors, cell, beside)[0] == 0:
            continue
        exits, onward = exits + 1, beside
    return exits, onward
