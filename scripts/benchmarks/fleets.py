"""Scoring a path-finding solver on fresh instances of a task, with every plan validated."""

import time
from typing import Any

import numpy as np

from lightning_rl.envs.seeding import derive_seed
from lightning_rl.mapf import find_faults
from lightning_rl.mapf.expert import Expert
from lightning_rl.mapf.instance import Instance
from lightning_rl.mapf.network import Heads
from lightning_rl.mapf.play import Outcome, play
from lightning_rl.mapf.policy_controller import PolicyController
from lightning_rl.mapf.solving import solve_worlds
from lightning_rl.mapf.task import GridTask
from lightning_rl.mapf.validation import count_goals
from lightning_rl.mapf.world import World


class PriorityShield(PolicyController):
    """Lets the agent with the highest predicted priority choose first."""

    def shield_order(self, world: World, heads: Heads) -> np.ndarray:
        return (-heads.priority).argsort(stable=True).numpy()


def run(name: str, agent: Any, world: World, streams: list, steps: int) -> list[Outcome]:
    if name == "expert":
        return play(world, Expert(streams[0]), steps)
    if name == "by_priority":
        return play(world, PriorityShield(agent.policy, streams, shield=True), steps)
    solver = agent if name in ("policy", "shielded") else name
    return solve_worlds(world, streams, solver, name == "shielded", steps)


def validate(instance: Instance, outcome: Outcome) -> None:
    grid, starts, goals = instance
    ends = goals if instance.is_lifelong or outcome.metrics["success"] else outcome.paths[-1]
    if faults := find_faults(grid, starts, ends, outcome.paths):
        raise RuntimeError(f"an invalid plan: {faults[0]}")
    reached = outcome.metrics.get("goals_reached")
    if instance.is_lifelong and sum(count_goals(goals, outcome.paths)) != reached:
        raise RuntimeError("the paths do not reach the goals claimed")


def score(
    name: str, agent: Any, task: GridTask, steps: int, count: int, *label: Any
) -> dict[str, float]:
    """Success in %, mean costs of the solved instances, mean collisions, and median CPU time.

    `name` is policy, shielded, by_priority, pibt, expert or lacam, and `label` names the instances.
    """
    streams = [np.random.default_rng(derive_seed(n, *label)) for n in range(count)]
    instances = [task.draw(stream, steps) for stream in streams]
    batch = 1 if name == "lacam" else 25
    outcomes, times = [], []
    for first in range(0, count, batch):
        start, some = time.process_time(), slice(first, first + batch)
        outcomes += run(name, agent, World.of(instances[some]), streams[some], steps)
        times.append(1000 * (time.process_time() - start) / len(instances[some]))
    for instance, outcome in zip(instances, outcomes, strict=True):
        validate(instance, outcome)
    every = [outcome.metrics for outcome in outcomes]
    solved = [metrics for metrics in every if metrics.get("success")]
    return {
        "success": 100 * len(solved) / count,
        **{
            key: np.mean([x[key] for x in solved] or np.nan) for key in ("makespan", "sum_of_costs")
        },
        "throughput": np.mean([x.get("throughput", np.nan) for x in every]),
        "collisions": np.mean([x["agent_collisions"] + x["obstacle_collisions"] for x in every]),
        "milliseconds": np.median(times),
    }
