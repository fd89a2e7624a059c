"""Plan shortening: replan a few agents at a time around all the others, as in MAPF-LNS (Li et al.).

The cost is the number of steps not spent resting on the goal. Unlike arrival time, that leaves no
agent free to wander while it waits for another to pass, which makes plans easier to imitate.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from lightning_rl.mapf.grid import NONE, swaps_or_crosses

GROUP = 6  # the most agents replanned together
MAX_STATES = 50_000_000  # steps x cells; a larger plan is left as it is
SEARCH_NODES = 200_000
CELL, TIME, COST, PARENT, NEXT = range(5)  # the columns of a search node


class _State(NamedTuple):
    successors: np.ndarray  # [cells, actions]
    distances: np.ndarray  # [N, cells]
    plan: np.ndarray  # [T + 1, N]
    occupant: np.ndarray  # [T + 1, cells]: the agent in each cell at each time
    seen: np.ndarray  # [T + 1, cells]: the number of the last search that expanded each state
    nodes: np.ndarray  # [SEARCH_NODES, 5]
    width: int


def shorten(
    successors: np.ndarray,
    distances: np.ndarray,
    plan: np.ndarray,
    width: int,
    rng: np.random.Generator,
    budget: int,
) -> np.ndarray:
    """Return a plan `[T + 1, N]` of no greater length or cost; search `budget` states per agent."""
    (steps, agents), cells = plan.shape, len(successors)
    if budget == 0 or steps * cells > MAX_STATES:
        return plan
    plan = plan.copy()
    occupant = np.full((steps, cells), NONE, np.int32)
    occupant[np.arange(steps)[:, None], plan] = np.arange(agents)
    seen = np.zeros_like(occupant)
    nodes = np.empty((SEARCH_NODES, 5), np.int32)
    seed = int(rng.integers(2**31))
    state = _State(successors, distances, plan, occupant, seen, nodes, width)
    _improve(state, budget * agents, seed)
    moving = (plan[1:] != plan[:-1]).any(axis=1)
    return plan[np.concatenate([[True], moving])]


@njit(cache=True)
def _improve(state: _State, budget: int, seed: int) -> None:
    distances, plan, occupant = state.distances, state.plan, state.occupant
    np.random.seed(seed)
    steps, agents = plan.shape
    delays, group = np.empty(agents, np.int64), np.empty(GROUP, np.int64)
    new_delays, saved = np.empty(GROUP, np.int64), np.empty((GROUP, steps), np.int32)
    for agent in range(agents):
        delays[agent] = -distances[agent, plan[0, agent]]
        for time in range(1, steps):
            resting = plan[time - 1, agent] == plan[time, agent] == plan[steps - 1, agent]
            delays[agent] += not resting
    search = 0
    while budget > 0:
        size = _choose_group(state, delays, group)
        if size == 0:
            return
        slack = 0
        for member in range(size):
            slack += delays[group[member]]
            for time in range(steps):
                saved[member, time] = plan[time, group[member]]
                occupant[time, saved[member, time]] = NONE
        done = 0
        while done < size:
            search += 1
            agent = group[done]
            delay, work = _replan(state, agent, slack, search)
            budget -= work + 1 + steps // 8
            if delay == NONE:
                break
            new_delays[done], slack, done = delay, slack - delay, done + 1
        if done == size:
            for member in range(size):
                delays[group[member]] = new_delays[member]
            continue
        for time in range(steps):
            for member in range(done):
                occupant[time, plan[time, group[member]]] = NONE
            for member in range(size):
                plan[time, group[member]] = saved[member, time]
                occupant[time, saved[member, time]] = group[member]


@njit(cache=True)
def _choose_group(state: _State, delays: np.ndarray, group: np.ndarray) -> int:
    """Fill `group` with a delayed agent and some that are in its way, and return its size."""
    successors, distances, plan, occupant = state[:4]
    total, agent = 0, 0
    for other in range(len(delays)):
        total += delays[other]
        if np.random.random() * total < delays[other]:
            agent = other
    if total == 0:
        return 0
    group[0], size, wanted = agent, 1, 1 + int(np.random.random() * GROUP)
    for _ in range(GROUP):
        agent = group[int(np.random.random() * size)]
        cost = min(delays[agent] + distances[agent, plan[0, agent]], len(plan) - 1)
        time = int(np.random.random() * cost)
        cell = plan[time, agent]
        while size < wanted and time < min(cost + 2, len(plan) - 1):
            best, lowest = cell, np.inf
            for neighbour in successors[cell]:
                if neighbour != NONE:
                    key = distances[agent, neighbour] + 2.5 * np.random.random()
                    if key < lowest:
                        best, lowest = neighbour, key
            cell, time = best, time + 1
            other = occupant[time, cell]
            if other == NONE:
                other = occupant[time - 1, cell]
            fresh = other != NONE
            for member in range(size):
                fresh = fresh and group[member] != other
            if fresh:
                place = int(np.random.random() * (size + 1))
                group[size] = group[place]
                group[place], size = other, size + 1
    return size


@njit(cache=True)
def _replan(state: _State, agent: int, slack: int, search: int) -> tuple[int, int]:
    """Replan one agent by space-time A*, with a delay of at most `slack`, and update the plan.

    Returns the delay, or `NONE` on failure, and the number of states expanded. The priority queue
    is one linked stack per delay.
    """
    successors, distances, plan, occupant, seen, nodes, width = state
    last = len(plan) - 1
    start, goal = plan[0, agent], plan[last, agent]
    settle = last  # from this time on, nobody else needs the goal
    while settle > 0 and occupant[settle - 1, goal] == NONE:
        settle -= 1
    heads = np.empty(slack + 1, np.int32)
    for delay in range(slack + 1):
        heads[delay] = NONE
    nodes[0, CELL], nodes[0, TIME], nodes[0, COST] = start, 0, 0
    nodes[0, PARENT], nodes[0, NEXT], heads[0] = NONE, NONE, 0
    count, delay, work = 1, 0, 0
    while delay <= slack and count + successors.shape[1] <= len(nodes):
        node = heads[delay]
        if node == NONE:
            delay += 1
            continue
        heads[delay] = nodes[node, NEXT]
        cell, time = nodes[node, CELL], nodes[node, TIME]
        if seen[time, cell] == search:
            continue
        seen[time, cell] = search
        work += 1
        if cell == goal and time >= settle:
            for moment in range(last, -1, -1):
                if moment < time:
                    node = nodes[node, PARENT]
                plan[moment, agent], occupant[moment, nodes[node, CELL]] = nodes[node, CELL], agent
            return delay, work
        for action in range(successors.shape[1]):
            neighbour = successors[cell, action]
            if neighbour == NONE or time + 1 + distances[agent, neighbour] > last:
                continue
            if occupant[time + 1, neighbour] != NONE or seen[time + 1, neighbour] == search:
                continue
            cost = nodes[node, COST] + (cell != goal or neighbour != goal)
            later = cost + distances[agent, neighbour] - distances[agent, start]
            if later > slack:
                continue
            if (action > 4 or occupant[time, neighbour] != NONE) and swaps_or_crosses(
                cell, neighbour, width, occupant[time], plan[time + 1]
            ):
                continue
            nodes[count, CELL], nodes[count, TIME], nodes[count, COST] = neighbour, time + 1, cost
            nodes[count, PARENT], nodes[count, NEXT], heads[later] = node, heads[later], count
            count += 1
    return NONE, work
