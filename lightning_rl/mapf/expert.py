"""The one-step expert, which is cheap enough to label every state that a policy visits.

It is PIBT with three additions: agents route round those in sight, step out of a pusher's way
and not along it, and back out of corridors as LaCAM's do. It needs no plan, so goals may change.
"""

import numpy as np
from numba import njit

from lightning_rl.mapf.corridors import follower_of
from lightning_rl.mapf.grid import NONE, WAIT
from lightning_rl.mapf.pibt import pibt_step, waiting_order
from lightning_rl.mapf.play import Controller
from lightning_rl.mapf.routes import hinders
from lightning_rl.mapf.world import World

_NOISE = 0.5  # in steps, as are the keys that it is added to; without it, jams repeat for ever
_HINDRANCE = 0.25


def expert_actions(
    world: World, radius: int, rng: np.random.Generator, samples: int = 1
) -> np.ndarray:
    """Collision-free actions `[samples, B, N]`; the samples differ in how ties fell."""
    actions = np.empty((len(world.cells), samples, world.cells.shape[1]), np.int64)
    noise = _NOISE * rng.random((*actions.shape, world.successors.shape[2]), np.float32)
    scenes = world.successors, world.distances, world.occupant, world.cells, world.moves_on
    ranks = world.route_costs(radius), waiting_order(world), noise
    for scene in zip(*scenes, *ranks, actions, strict=True):
        _fill_actions(world.width, *scene)
    return actions.swapaxes(0, 1)


class Expert(Controller):
    """Plays by `expert_actions`, to show what a policy that learns from it can hope for."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def act(self, world: World, ids: np.ndarray) -> np.ndarray:
        return expert_actions(world, self.sight.radius, self._rng)[0]


@njit(cache=True)
def _fill_actions(
    width: int,
    successors: np.ndarray,
    distances: np.ndarray,
    occupant: np.ndarray,
    now: np.ndarray,
    moves_on: np.ndarray,
    costs: np.ndarray,
    order: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
) -> None:
    agents, count = costs.shape
    keys, partners = np.full((agents, count), np.inf), np.full((agents, count), NONE, np.int32)
    for agent in range(agents):
        here, to_goal, best = now[agent], distances[agent], costs[agent, 1:].min()
        keys[agent, WAIT] = 0
        for action in range(1, count):
            cell = successors[here, action]
            if cell == NONE:
                continue
            key = change = float(to_goal[cell] - to_goal[here])
            if to_goal[here] > 0:
                key = min(costs[agent, action] - best - 1, change + 0.5)
            hindrance = _HINDRANCE * hinders(successors, distances, occupant, here, cell)
            keys[agent, action] = key + hindrance
            if change < 0:
                partners[agent, action] = follower_of(
                    successors, distances, occupant, agent, here, cell, moves_on[agent]
                )
    wishes, followers = np.empty((agents, count), np.int32), np.empty(agents, np.int32)
    drawn = np.empty(count)
    for sample in range(len(actions)):
        for agent in range(agents):
            here = now[agent]
            for action in range(count):
                drawn[action] = keys[agent, action] + noise[sample, agent, action]
            follower = followers[agent] = partners[agent, drawn.argmin()]
            for action in range(count if follower != NONE else 0):  # back out, and aside
                cell = successors[here, action]
                if cell != NONE:
                    in_its_way = distances[follower, cell] < distances[follower, here]
                    drawn[action] = noise[sample, agent, action] - distances[agent, cell]
                    drawn[action] += _HINDRANCE * in_its_way
            for rank in range(count):
                wish = drawn.argmin()
                wishes[agent, rank] = successors[here, wish] if drawn[wish] < np.inf else NONE
                drawn[wish] = np.inf
        targets, claimant = np.full(agents, NONE, np.int32), np.full_like(occupant, NONE)
        pibt_step(now, order, wishes, followers, width, occupant, claimant, targets)
        for agent in range(agents):
            for action in range(count):
                if successors[now[agent], action] == targets[agent]:
                    actions[sample, agent] = action
