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
from lightning_rl.mapf.world import COSTS, COUNTS, World
from lightning_rl.schema import NonNegativeInt, PositiveInt
from lightning_rl.schema.convert import convert

if TYPE_CHECKING:
    from lightning_rl.mapf.policy import PicoPolicy

SOLVERS = ("policy", "lacam", "pibt")


@dataclass(frozen=True, eq=False)
class Plan:
    """The result of `solve`.

    Attributes:
        solved: Whether all agents ended on their goals.
        paths: Each agent's (row, column), `[T + 1, N, 2]`. They obey the rules even if not solved.
        makespan: The number of steps, `T`.
        sum_of_costs: The sum over agents of the step at which each finally arrived.
        moves: The number of moves made by all agents.
        agent_collisions: The moves that failed because of another agent. The mover stays put.
        obstacle_collisions: The moves that failed because of a wall.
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
    """The result of `solve_lifelong`.

    Attributes:
        paths: Each agent's (row, column), `[steps + 1, N, 2]`.
        reached: The number of goals that each agent reached, `[N]`.
        steps: The number of steps.
        goals_reached: The sum of `reached`.
        throughput: Goals reached per step.
        out_of_goals: The number of agents whose lists ran out, which caps the throughput.
        moves: As in `Plan`.
        agent_collisions: As in `Plan`.
        obstacle_collisions: As in `Plan`.
    """

    paths: np.ndarray
    reached: np.ndarray
    steps: int
    goals_reached: int
    throughput: float
    out_of_goals: int
    moves: int
    agent_collisions: int
    obstacle_collisions: int


def solve(
    grid: ArrayLike,
    starts: ArrayLike,
    goals: ArrayLike,
    solver: object = "policy",
    shield: bool = True,
    max_steps: int | None = None,
    *,
    seed: int = 0,
    diagonal: bool = False,
    search_budget: int = SEARCH_BUDGET,
) -> Plan:
    """Find collision-free paths from the starts to the goals.

    Args:
        grid: The map, a boolean array `[H, W]` where True is blocked.
        starts: Each agent's (row, column), `[N, 2]`.
        goals: Each agent's goal, `[N, 2]`.
        solver: `"policy"` for the shipped policy, `"lacam"`, `"pibt"`, or a PICO agent from
            `lightning_rl.load`.
        shield: Whether a policy's preferences go through PIBT, so that no move collides.
        max_steps: The step limit. By default, four times the longest trip, and at least 256.
        seed: Seeds the solver's random choices.
        diagonal: Whether diagonal moves are allowed.
        search_budget: The most joint steps that LaCAM may propose.

    Returns:
        The paths and their costs. Check `solved`, since failing to solve raises nothing.

    Raises:
        InputError: If the problem or an argument is invalid.
    """
    max_steps = convert(PositiveInt | None, max_steps, "max_steps")
    search_budget = convert(PositiveInt, search_budget, "search_budget")
    rngs = [np.random.default_rng(convert(NonNegativeInt, seed, "seed"))]
    world = World.of([checked_instance(grid, starts, goals)], diagonal)
    max_steps = max_steps or max(MAX_STEPS, 4 * int(world.distance_left().max()))
    (outcome,) = solve_worlds(world, rngs, solver, shield, max_steps, search_budget)
    costs = {name: int(outcome.metrics[name]) for name in COSTS}
    return Plan(bool(outcome.metrics["success"]), outcome.paths, **costs)


def solve_lifelong(
    grid: ArrayLike,
    starts: ArrayLike,
    goals: Any,
    steps: int = MAX_STEPS,
    solver: object = "policy",
    shield: bool = True,
    *,
    seed: int = 0,
    diagonal: bool = False,
) -> LifelongPlan:
    """Move agents through lists of goals. An agent gets its next goal as soon as it arrives.

    Args:
        grid: The map, a boolean array `[H, W]` where True is blocked.
        starts: Each agent's (row, column), `[N, 2]`.
        goals: Each agent's goals in order: `[N, K, 2]`, or lists of different lengths. An agent
            keeps the last goal of its list.
        steps: The number of steps to run.
        solver: As for `solve`, except for `"lacam"`.
        shield: Whether a policy's preferences go through PIBT, so that no move collides.
        seed: Seeds the solver's random choices.
        diagonal: Whether diagonal moves are allowed.

    Returns:
        The paths and the throughput.

    Raises:
        InputError: If the problem or an argument is invalid.
    """
    if isinstance(solver, str) and solver == "lacam":
        raise InputError("lacam plans for fixed goals; the lifelong solvers are policy and pibt")
    rngs = [np.random.default_rng(convert(NonNegativeInt, seed, "seed"))]
    instance = checked_lifelong(grid, starts, goals)
    steps = checked_steps(steps, len(instance.starts))
    world = World.of([instance], diagonal)
    (outcome,) = solve_worlds(world, rngs, solver, shield, steps)
    measures: dict[str, Any] = {
        name: outcome.metrics[name] for name in ("goals_reached", "throughput", *COUNTS)
    }
    idle = int(world.out_of_goals.sum())
    return LifelongPlan(outcome.paths, world.reached[0], steps, out_of_goals=idle, **measures)


def solve_worlds(
    world: World,
    rngs: Sequence[np.random.Generator],
    solver: object,
    shield: bool,
    max_steps: int,
    search_budget: int = SEARCH_BUDGET,
) -> list[Outcome]:
    """Solve a batch of freshly reset worlds, each with its own random generator."""
    controller: Controller
    if solver == "lacam":
        found = [lacam(world, i, rng, max_steps, search_budget) for i, rng in enumerate(rngs)]
        plans = [world.cells[[i]] if plan is None else plan for i, plan in enumerate(found)]
        controller, max_steps = Replay(plans), max(map(len, plans)) - 1
    elif solver == "pibt":
        controller = Pibt(rngs)
    else:
        # Imported here, as the planners need no torch.
        from lightning_rl.mapf.policy_controller import PolicyController

        controller = PolicyController(_find_policy(solver, world.diagonal), rngs, shield)
    return play(world, controller, max_steps)


def _find_policy(solver: object, diagonal: bool) -> "PicoPolicy":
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
def _default_policy() -> object:
    from lightning_rl.data.checkpoint import read_checkpoint, restore_policy

    return restore_policy(read_checkpoint(DEFAULT_POLICY))
