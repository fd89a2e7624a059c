"""`solve` and `solve_lifelong`: from a map, starts and goals to paths."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from lightning_rl.errors import InputError, suggestion
from lightning_rl.mapf.instance import checked_instance
from lightning_rl.mapf.lacam import SEARCH_BUDGET, lacam
from lightning_rl.mapf.lifelong import checked_lifelong, checked_steps
from lightning_rl.mapf.play import Controller, Outcome, Pibt, Replay, play
from lightning_rl.mapf.shipped import DEFAULT_POLICY
from lightning_rl.mapf.task import MAX_STEPS
from lightning_rl.mapf.world import COSTS, TALLIES, World
from lightning_rl.schema import NonNegativeInt, PositiveInt
from lightning_rl.schema.convert import convert

if TYPE_CHECKING:
    from lightning_rl.mapf.policy import PicoPolicy

SOLVERS = ("policy", "lacam", "pibt")


@dataclass(frozen=True, eq=False)
class Plan:
    """`paths` is `[T + 1, N, 2]`, as (row, column), and obeys the rules even when not `solved`.

    A collision is a move that the world refused, leaving its agent in place.
    """

    solved: bool
    paths: np.ndarray
    makespan: int
    sum_of_costs: int
    moves: int
    agent_collisions: int
    obstacle_collisions: int


@dataclass(frozen=True, eq=False)
class LifelongPlan:
    """`paths` is `[steps + 1, N, 2]`, and `reached` counts each agent's goals."""

    paths: np.ndarray
    reached: np.ndarray
    steps: int
    goals_reached: int
    throughput: float  # goals a step
    out_of_goals: int  # agents whose lists ran out, which caps the throughput
    moves: int
    agent_collisions: int
    obstacle_collisions: int


def solve(
    grid: ArrayLike,
    starts: ArrayLike,
    goals: ArrayLike,
    solver: Any = "policy",
    shield: bool = True,
    max_steps: int | None = None,
    *,
    seed: int = 0,
    diagonal: bool = False,
    search_budget: int = SEARCH_BUDGET,
) -> Plan:
    """Paths on a bool `[H, W]` grid, where True is blocked, between (row, column) cells.

    `solver` is "policy" (the one shipped), "lacam", "pibt", or an agent from `lightning_rl.load`.
    `shield` applies to policies, and `search_budget` to LaCAM. `max_steps` is by default four times
    the longest trip, and at least 256.
    """
    max_steps = convert(PositiveInt | None, max_steps, "max_steps")
    search_budget = convert(PositiveInt, search_budget, "search_budget")
    streams = [np.random.default_rng(convert(NonNegativeInt, seed, "seed"))]
    world = World.of([checked_instance(grid, starts, goals)], diagonal)
    max_steps = max_steps or max(MAX_STEPS, 4 * int(world.distance_left().max()))
    (outcome,) = solve_worlds(world, streams, solver, shield, max_steps, search_budget)
    costs = {name: int(outcome.metrics[name]) for name in COSTS}
    return Plan(bool(outcome.metrics["success"]), outcome.paths, **costs)


def solve_lifelong(
    grid: ArrayLike,
    starts: ArrayLike,
    goals: Any,
    steps: int = MAX_STEPS,
    solver: Any = "policy",
    shield: bool = True,
    *,
    seed: int = 0,
    diagonal: bool = False,
) -> LifelongPlan:
    """Run for `steps` steps. An agent that stands on its goal after a move is given its next.

    `goals` is `[N, K, 2]`, or lists of different lengths. An agent keeps the last goal of its list.
    `solver` is as in `solve`, but cannot be "lacam".
    """
    if isinstance(solver, str) and solver == "lacam":
        raise InputError("lacam plans for fixed goals; the lifelong solvers are policy and pibt")
    streams = [np.random.default_rng(convert(NonNegativeInt, seed, "seed"))]
    instance = checked_lifelong(grid, starts, goals)
    steps = checked_steps(steps, len(instance.starts))
    world = World.of([instance], diagonal)
    (outcome,) = solve_worlds(world, streams, solver, shield, steps)
    measures: dict[str, Any] = {
        name: outcome.metrics[name] for name in ("goals_reached", "throughput", *TALLIES)
    }
    idle = int(world.out_of_goals.sum())
    return LifelongPlan(outcome.paths, world.reached[0], steps, out_of_goals=idle, **measures)


def solve_worlds(
    world: World,
    streams: Sequence[np.random.Generator],
    solver: Any,
    shield: bool,
    max_steps: int,
    search_budget: int = SEARCH_BUDGET,
) -> list[Outcome]:
    """Solve a batch of fresh worlds, each with a random stream of its own."""
    controller: Controller
    if solver == "lacam":
        found = [lacam(world, i, rng, max_steps, search_budget) for i, rng in enumerate(streams)]
        plans = [world.cells[[i]] if plan is None else plan for i, plan in enumerate(found)]
        controller, max_steps = Replay(plans), max(map(len, plans)) - 1
    elif solver == "pibt":
        controller = Pibt(streams)
    else:
        # Imported here, as the planners need no torch.
        from lightning_rl.mapf.policy_controller import PolicyController

        controller = PolicyController(_find_policy(solver, world.diagonal), streams, shield)
    return play(world, controller, max_steps)


def _find_policy(solver: Any, diagonal: bool) -> "PicoPolicy":
    from lightning_rl.mapf.policy import PicoPolicy

    if isinstance(solver, str) and solver != "policy":
        hint = suggestion(solver, SOLVERS) or f"; choose from {', '.join(SOLVERS)}"
        raise InputError(f"unknown solver '{solver}'{hint}")
    policy = _default_policy() if solver == "policy" else getattr(solver, "policy", solver)
    if not isinstance(policy, PicoPolicy):
        raise InputError(f"solve needs an agent trained by pico, not a {type(policy).__name__}")
    if policy.diagonal != diagonal:
        trained = "with" if policy.diagonal else "without"
        raise InputError(f"this policy was trained {trained} diagonal moves; solve {trained} them")
    return policy


@functools.cache
def _default_policy() -> Any:
    from lightning_rl.data.checkpoint import read_checkpoint, restore_policy

    return restore_policy(read_checkpoint(DEFAULT_POLICY))
