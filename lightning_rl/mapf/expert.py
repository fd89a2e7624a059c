"""The one-step expert, which is cheap enough to label every state that a policy visits.

It is PIBT with three additions: agents route around those they see, step off the path of one that
pushes them, and swap in corridors as in LaCAM. It makes no plan, so goals may change.
"""

import numpy as np
from numba import njit

from lightning_rl.mapf.grid import NONE, WAIT, Scene
from lightning_rl.mapf.heuristics import hinders, swap_partner
from lightning_rl.mapf.pibt import pibt_step, waiting_order
from lightning_rl.mapf.play import Controller
from lightning_rl.mapf.world import World

_NOISE = 0.5  # in steps, like the costs that it is added to; it breaks deadlocks that would repeat
_HINDRANCE = 0.25  # the cost, in steps, of staying on a neighbour's path


def expert_actions(
    world: World, radius: int, rng: np.random.Generator, samples: int = 1
) -> np.ndarray:
    """Return collision-free actions `[samples, B, N]`; the samples break ties differently."""
    actions = np.empty((len(world.cells), samples, world.cells.shape[1]), np.int64)
    noise = _NOISE * rng.random((*actions.shape, world.successors.shape[2]), np.float32)
    scenes = world.scenes(), world.cells, world.has_next_goal
    ranks = world.route_costs(radius), waiting_order(world), noise
    for arguments in zip(*scenes, *ranks, actions, strict=True):
        _fill_actions(world.width, *arguments)
    return actions.swapaxes(0, 1)


class Expert(Controller):
    """Acts by `expert_actions`: a reference for the policies that imitate it."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def act(self, world: World, ids: np.ndarray) -> np.ndarray:
        return expert_actions(world, self.sight.radius, self._rng)[0]


@njit(cache=True)
def _fill_actions(
    width: int,
    scene: Scene,
    now: np.ndarray,
    has_next_goal: np.ndarray,
    costs: np.ndarray,
    order: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
) -> None:
    successors, distances, occupant = scene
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
            hindrance = _HINDRANCE * hinders(scene, here, cell)
            keys[agent, action] = key + hindrance
            if change < 0:
                partners[agent, action] = swap_partner(
                    scene, agent, here, cell, has_next_goal[agent]
                )
    preferences, followers = np.empty((agents, count), np.int32), np.empty(agents, np.int32)
    noisy = np.empty(count)
    for sample in range(len(actions)):
        for agent in range(agents):
            here = now[agent]
            for action in range(count):
                noisy[action] = keys[agent, action] + noise[sample, agent, action]
            follower = followers[agent] = partners[agent, noisy.argmin()]
            for action in range(count if follower != NONE else 0):  # retreat, off its path
                cell = successors[here, action]
                if cell != NONE:
                    in_its_way = distances[follower, cell] < distances[follower, here]
                    noisy[action] = noise[sample, agent, action] - distances[agent, cell]
                    noisy[action] += _HINDRANCE * in_its_way
            for rank in range(count):
                preferred = noisy.argmin()
                preferences[agent, rank] = (
                    successors[here, preferred] if noisy[preferred] < np.inf else NONE
                )
                noisy[preferred] = np.inf
        targets, claimant = np.full(agents, NONE, np.int32), np.full_like(occupant, NONE)
        pibt_step(now, order, preferences, followers, width, occupant, claimant, targets)
        for agent in range(agents):
            for action in range(count):
                if successors[now[agent], action] == targets[agent]:
                    actions[sample, agent] = action
