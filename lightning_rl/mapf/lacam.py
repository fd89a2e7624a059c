"""LaCAM (Okumura, AAAI 2023): depth-first search over joint positions, each proposed by PIBT.

Every return to a node fixes the moves of more agents in advance, so in the end all its successors
are tried: given the budget, the search finds a plan or proves that there is none.
"""

import numpy as np
from numba import njit

from lightning_rl.mapf.grid import NONE, Scene, swaps_or_crosses
from lightning_rl.mapf.heuristics import rank_moves
from lightning_rl.mapf.pibt import pibt_step
from lightning_rl.mapf.shorten import shorten
from lightning_rl.mapf.world import World

SEARCH_BUDGET = 100_000
SHORTEN_BUDGET = 5_000
FIRST_ATTEMPT = 1_000  # joint steps; an attempt that runs out is followed by a longer one
IMPOSSIBLE, OUT_OF_BUDGET = -1, -2


def lacam(
    world: World,
    index: int,
    rng: np.random.Generator,
    max_steps: int,
    search_budget: int = SEARCH_BUDGET,
    shorten_budget: int = SHORTEN_BUDGET,
) -> np.ndarray | None:
    """Solve one world from its current state.

    Budgets count work and not time, so a seed gives the same plan on any machine.

    Args:
        world: A batch of worlds, which is not changed.
        index: The world to solve.
        rng: Breaks ties.
        max_steps: The longest plan to accept.
        search_budget: The most joint steps to propose, over all attempts.
        shorten_budget: The most states to search per agent when shortening the plan.

    Returns:
        The agents' cells, `[T + 1, N]`, or None if no plan was found.
    """
    successors, distances = world.successors[index], world.distances[index]
    starts, agents, width = world.cells[index], len(distances), world.width
    shortest = distances[np.arange(agents), starts]
    if shortest.max() > max_steps:
        return None
    attempt_budget = FIRST_ATTEMPT + 2 * int(shortest.max())
    while search_budget > 0:
        nodes = min(attempt_budget, search_budget) + 1
        positions, orders = np.empty((2, nodes, agents), np.int32)
        positions[0], orders[0] = starts, np.argsort(-shortest, kind="stable")
        parents, tries = np.zeros((2, nodes), np.int64)
        seed = int(rng.integers(2**31))
        end, spent = _search(successors, distances, width, positions, orders, parents, tries, seed)
        search_budget -= spent
        if end == IMPOSSIBLE:
            return None
        if end == OUT_OF_BUDGET:
            attempt_budget += attempt_budget // 2
            continue
        route = [end]
        while route[-1] != 0:
            route.append(parents[route[-1]])
        plan = shorten(successors, distances, positions[route[::-1]], width, rng, shorten_budget)
        if len(plan) <= max_steps + 1:
            return plan
        search_budget -= attempt_budget
    return None


@njit(cache=True)
def _search(
    successors: np.ndarray,
    distances: np.ndarray,
    width: int,
    positions: np.ndarray,
    orders: np.ndarray,
    parents: np.ndarray,
    tries: np.ndarray,
    seed: int,
) -> tuple[int, int]:
    """Search from node 0 until the arrays are full. Return the goal's node and the work done."""
    np.random.seed(seed)
    capacity, agents = positions.shape
    occupant = np.full(len(successors), NONE, np.int32)
    claimant, scene = occupant.copy(), Scene(successors, distances, occupant)
    targets, followers = np.full(agents, NONE, np.int32), np.empty(agents, np.int32)
    preferences = np.empty((agents, successors.shape[1]), np.int32)
    known = np.full(2 * capacity + 1, NONE, np.int32)
    known[_slot(known, positions, positions[0])] = 0
    stack = np.empty(capacity, np.int32)
    stack[0], top, nodes, spent = 0, 0, 1, 0
    while top >= 0:
        node = stack[top]
        now, order = positions[node], orders[node]
        if distances[order[0], now[order[0]]] == 0:  # agents off their goals come first
            return node, spent
        if spent == capacity - 1:
            return OUT_OF_BUDGET, spent
        for agent in range(agents):
            occupant[now[agent]], targets[agent] = agent, NONE
        rank_moves(scene, now, preferences, followers)
        exhausted, consistent = _constrain(
            successors, now, order, tries[node], node, width, occupant, claimant, targets
        )
        moved = consistent and pibt_step(
            now, order, preferences, followers, width, occupant, claimant, targets
        )
        for agent in range(agents):
            occupant[now[agent]] = NONE
            if targets[agent] != NONE:
                claimant[targets[agent]] = NONE
        if exhausted:
            top -= 1
            continue
        tries[node] += 1
        spent += 1
        if not moved:
            continue
        slot = _slot(known, positions, targets)
        if known[slot] == NONE:
            known[slot], parents[nodes] = nodes, node
            rank = 0  # the longer an agent has been off its goal, the earlier it chooses
            for agent in order:
                positions[nodes, agent] = targets[agent]
                if distances[agent, targets[agent]] > 0:
                    orders[nodes, rank], rank = agent, rank + 1
            for agent in orders[0]:
                if distances[agent, targets[agent]] == 0:
                    orders[nodes, rank], rank = agent, rank + 1
            nodes += 1
        top += 1
        stack[top] = known[slot]
    return IMPOSSIBLE, spent


@njit(cache=True)
def _constrain(
    successors: np.ndarray,
    now: np.ndarray,
    order: np.ndarray,
    attempt: int,
    rotation: int,
    width: int,
    occupant: np.ndarray,
    claimant: np.ndarray,
    targets: np.ndarray,
) -> tuple[bool, bool]:
    """Fix the moves of a node's `attempt`-th constraint. Return (exhausted, consistent).

    In breadth-first order, the paper's constraint tree counts in a mixed radix: each agent is a
    digit, whose base is its number of moves. So one integer per node represents the whole tree.
    """
    options = np.empty(successors.shape[1], np.int32)
    consistent = True
    for agent in order:
        if attempt == 0:
            break
        count = 0
        for cell in successors[now[agent]]:
            if cell != NONE:
                options[count], count = cell, count + 1
        cell = options[(attempt + rotation) % count]
        attempt = (attempt - 1) // count
        if claimant[cell] != NONE or swaps_or_crosses(now[agent], cell, width, occupant, targets):
            consistent = False
        else:
            targets[agent], claimant[cell] = cell, agent
    return attempt > 0, consistent and attempt == 0


@njit(cache=True)
def _slot(known: np.ndarray, positions: np.ndarray, cells: np.ndarray) -> int:
    """Find the slot of these cells in the hash table `known`, or the free slot for them."""
    code = 0
    for cell in cells:
        code = (code * 1_000_003 + cell) & 0xFF_FFFF_FFFF
    slot = code % len(known)
    while known[slot] != NONE:
        agent = 0
        while agent < len(cells) and positions[known[slot], agent] == cells[agent]:
            agent += 1
        if agent == len(cells):
            break
        slot = (slot + 1) % len(known)
    return slot
