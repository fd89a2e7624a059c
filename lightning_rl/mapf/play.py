"""Running a batch of worlds to their ends, under PIBT, a finished plan or a policy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_rl.mapf.pibt import pibt_actions
from lightning_rl.mapf.sight import DEFAULT_SIGHT
from lightning_rl.mapf.world import World


@dataclass(frozen=True, eq=False)
class Outcome:
    paths: np.ndarray  # [T + 1, N, 2]
    total_reward: float  # the mean over agents; zero unless rewards were asked for
    metrics: dict[str, float]


class Controller:
    """Chooses the actions of the worlds still running. `ids` are their places at the start."""

    sight = DEFAULT_SIGHT  # its field of view decides who counts as blocked

    def act(self, world: World, ids: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def record_blocking(self, blocked: np.ndarray, ids: np.ndarray) -> None:
        """Receive the number of agents, `[B, N]`, that each blocked by its last action."""

    def metrics(self, id_: int) -> dict[str, float]:
        """The controller's own measures of a finished episode."""
        return {}


class Pibt(Controller):
    """PIBT that prefers cells nearer the goal, and breaks ties with each world's generator."""

    def __init__(self, rngs: Sequence[np.random.Generator]) -> None:
        self._rngs = rngs

    def act(self, world: World, ids: np.ndarray) -> np.ndarray:
        cost = world.cost_to_go()
        ties = np.stack([self._rngs[id_].random(cost.shape[1:]) for id_ in ids])
        return pibt_actions(world, ties - cost)


class Replay(Controller):
    """Follows each world's plan, cells `[T + 1, N]`, and waits once it has ended."""

    def __init__(self, plans: Sequence[np.ndarray]) -> None:
        self._plans = plans

    def act(self, world: World, ids: np.ndarray) -> np.ndarray:
        plans = [self._plans[id_] for id_ in ids]
        step = world.steps[0] + 1
        return world.actions_to(np.stack([plan[min(step, len(plan) - 1)] for plan in plans]))


def play(
    world: World, controller: Controller, max_steps: int, finish_bonus: float | None = None
) -> list[Outcome]:
    """Step fresh worlds until each is solved or out of time, dropping those that have ended.

    Rewards and blocking, which cost more than the moves, are worked out only with a `finish_bonus`.
    """
    ids = np.arange(len(world.cells))
    paths: list[list[np.ndarray]] = [[] for _ in ids]
    outcomes = {}
    while True:
        for id_, points in zip(ids, world.points, strict=True):
            paths[id_].append(points)
        ended = world.solved | (world.steps >= max_steps)
        for index in np.flatnonzero(ended).tolist():
            id_ = ids[index]
            metrics = world.metrics(index) | controller.metrics(id_)
            outcomes[id_] = Outcome(np.stack(paths[id_]), float(world.returns[index]), metrics)
        if ended.all():
            return [outcomes[id_] for id_ in sorted(outcomes)]
        if ended.any():
            world, ids = world.select(~ended), ids[~ended]
        actions = controller.act(world, ids)
        if finish_bonus is None:
            world.move(actions)
        else:
            _, blocked = world.step(actions, finish_bonus, controller.sight.radius)
            controller.record_blocking(blocked, ids)
