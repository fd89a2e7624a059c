"""PIBT (Okumura, Machida, Défago and Tamura, 2022): one collision-free step for all agents.

In priority order each agent claims the free cell it likes best. Whoever stands there inherits the
priority and must move, and a failure backtracks.
"""

import numpy as np
from numba import njit

from lightning_rl.mapf.grid import NONE, swaps_or_crosses
from lightning_rl.mapf.world import World


@njit(cache=True)
def pibt_step(
    now: np.ndarray,
    order: np.ndarray,
    preferences: np.ndarray,
    followers: np.ndarray,
    width: int,
    occupant: np.ndarray,
    claimant: np.ndarray,
    targets: np.ndarray,
) -> bool:
    """Choose the next cell of every agent whose entry in `targets` is `NONE`.

    `preferences[agent]` lists cells, best first, padded with `NONE`. An agent that gets its first
    choice pulls `followers[agent]`, if any, into the cell it leaves. `occupant` and `claimant` map
    a cell to the agent that is there now and next. Returns False if the targets that were fixed in
    advance leave an agent no cell.
    """
    chain = np.empty(len(now), np.int64)  # who pushes whom
    tried = np.empty(len(now), np.int64)
    for first in order:
        if targets[first] != NONE:
            continue
        depth = 0
        chain[0], tried[0] = first, 0
        while True:
            agent = chain[depth]
            if tried[depth] == preferences.shape[1]:  # stuck: it stays, and its pusher tries again
                targets[agent], claimant[now[agent]] = now[agent], agent
                if depth == 0:
                    return False
                depth -= 1
                continue
            cell = preferences[agent, tried[depth]]
            tried[depth] += 1
            if cell == NONE or claimant[cell] != NONE:
                continue
            if swaps_or_crosses(now[agent], cell, width, occupant, targets):
                continue
            targets[agent], claimant[cell] = cell, agent
            pushed = occupant[cell]
            if pushed == NONE or targets[pushed] != NONE:
                break
            depth += 1
            chain[depth], tried[depth] = pushed, 0
        for link in range(depth, -1, -1):
            follower, left = followers[chain[link]], now[chain[link]]
            if tried[link] != 1 or follower == NONE:
                continue
            if (
                targets[follower] == NONE
                and claimant[left] == NONE
                and not swaps_or_crosses(now[follower], left, width, occupant, targets)
            ):
                targets[follower], claimant[left] = left, follower
    return True


def waiting_order(world: World) -> np.ndarray:
    """`[B, N]`: the agents, from the one that has been off its goal for longest."""
    return np.argsort(-world.away, axis=-1, kind="stable").astype(np.int32)


def pibt_actions(world: World, scores: np.ndarray, orders: np.ndarray | None = None) -> np.ndarray:
    """Collision-free actions `[B, N]`, as near as may be to the ranking by `scores` `[B, N, A]`.

    Agents choose in the `orders` given, or else in the `waiting_order`.
    """
    ranking = np.argsort(-scores, axis=-1, kind="stable")
    preferences = np.take_along_axis(world.options(), ranking, axis=-1)
    orders = waiting_order(world) if orders is None else orders.astype(np.int32)
    targets, claimants = np.full_like(world.cells, NONE), np.full_like(world.occupant, NONE)
    no_followers = np.full_like(world.cells[0], NONE)
    worlds = zip(world.cells, orders, preferences, world.occupant, claimants, targets, strict=True)
    for now, order, preferred, *tables in worlds:
        pibt_step(now, order, preferred, no_followers, world.width, *tables)
    return world.actions_to(targets)
