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
        for action in range(1, successors.shape[1]):
            cell = successors[here, action]
            if cell == NONE or occupant[cell] == NONE:
                continue
            other = occupant[cell] + 0  # as wide as `agent`, so one compiled version serves both
            pusher, pushed = (agent, other) if cell == best else (other, agent)
            if _must_pass(successors, distances, occupant, pusher, pushed, here, best) and (
                cell == best or followers[agent] == NONE
            ):
                followers[agent] = other
        if followers[agent] != NONE:
            for slot in range(count // 2):
                last = count - 1 - slot
                wishes[agent, slot], wishes[agent, last] = wishes[agent, last], wishes[agent, slot]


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
        exits, onward = _exits(successors, distances, occupant, behind, ahead)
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
        exits, onward = _exits(successors, distances, occupant, behind, ahead)
        if exits != 1:
            return exits > 1
        behind, ahead = ahead, onward
    return False


@njit(cache=True)
def _exits(
    successors: np.ndarray, distances: np.ndarray, occupant: np.ndarray, behind: int, cell: int
) -> tuple[int, int]:
    """How many ways lead on from `cell`, and one of them. A dead end with its owner in is none."""
    exits, onward = 0, cell
    for action in range(1, successors.shape[1]):
        beside = successors[cell, action]
        if beside == NONE or beside == behind:  # noqa: SIM109 (Numba has no mixed tuples)
            continue
        if occupant[beside] != NONE and distances[occupant[beside], beside] == 0:
            ways = 0
            for way in range(1, successors.shape[1]):
                ways += successors[beside, way] != NONE
            if ways == 1:
                continue
        exits, onward = exits + 1, beside
    return exits, onward
