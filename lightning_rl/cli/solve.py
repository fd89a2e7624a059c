"""Find collision-free paths for the agents of a MovingAI map and scenario."""

import argparse
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lightning_rl.cli._shared import add_allow_imports_argument
from lightning_rl.errors import InputError, RunError
from lightning_rl.files import VIDEO_SUFFIXES, atomic_write, check_output, user_path

if TYPE_CHECKING:
    from lightning_rl.mapf.instance import Instance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--map", required=True, type=user_path, metavar="FILE", help="a .map file")
    add("--scen", required=True, type=user_path, metavar="FILE", help="a .scen file")
    add("--agents", required=True, type=int, metavar="N", help="take the scenario's first N rows")
    add("--solver", choices=["policy", "lacam", "pibt"], default="policy", help="default: policy")
    add("--checkpoint", metavar="CKPT", help="a pico agent to use in place of the shipped policy")
    add_allow_imports_argument(parser)
    add(
        "--shield",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="pass the policy's choices through PIBT, so that none collides (default: yes)",
    )
    add("--lifelong", action="store_true", help="give each agent a new goal when it reaches one")
    add(
        "--goals",
        type=user_path,
        metavar="FILE",
        help="lifelong goal lists in JSON (default: random)",
    )
    add(
        "--max-steps",
        "--steps",
        type=int,
        metavar="T",
        help="default: 4 x the longest trip, at least 256; with --lifelong, 256",
    )
    add("--diagonal", action="store_true", help="allow diagonal moves too")
    add("--seed", type=int, default=0, help="default: 0")
    add("--out", type=user_path, metavar="FILE", help="write the paths, as (row, column), in JSON")
    add("--video", type=user_path, metavar="FILE", help="animate the paths: .gif or .mp4")


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.mapf.movingai import read_movingai

    _check_arguments(args)
    instance = read_movingai(args.map, args.scen, args.agents)

    from lightning_rl import mapf

    if args.lifelong:
        instance, steps = _lifelong(instance, args)
    solver = args.solver
    if args.checkpoint:
        from lightning_rl.experiment.agent import load

        solver = load(args.checkpoint, allow_imports=args.allow_imports)
    options = {"shield": args.shield, "seed": args.seed, "diagonal": args.diagonal}
    plan: mapf.Plan | mapf.LifelongPlan
    if args.lifelong:
        lists = [row[row[:, 0] >= 0] for row in instance.goals]
        plan = mapf.solve_lifelong(instance.grid, instance.starts, lists, steps, solver, **options)
        details = {"goals": [row.tolist() for row in lists], "reached": plan.reached.tolist()}
    else:
        plan, details = mapf.solve(*instance, solver, max_steps=args.max_steps, **options), {}
    details["paths"] = plan.paths.tolist()
    measures = {name: value for name, value in vars(plan).items() if name not in details}
    result = {"solver": args.solver, "agents": args.agents, **measures}
    try:
        if args.out:
            with atomic_write(args.out) as scratch:
                scratch.write_text(json.dumps(result | details) + "\n", encoding="utf-8")
        if args.video:
            from lightning_rl.mapf.render import write_video

            write_video(instance, plan.paths, args.video)
    except OSError as error:
        raise RunError(f"cannot write the plan or its video: {error.strerror}") from None
    return result


def _lifelong(instance: "Instance", args: argparse.Namespace) -> tuple["Instance", int]:
    """The instance with its goal lists, and the length of the run."""
    import numpy as np

    from lightning_rl.mapf.lifelong import checked_steps, with_goal_file, with_random_goals
    from lightning_rl.mapf.task import MAX_STEPS
    from lightning_rl.schema import NonNegativeInt
    from lightning_rl.schema.convert import convert

    steps = checked_steps(MAX_STEPS if args.max_steps is None else args.max_steps, args.agents)
    if args.goals:
        return with_goal_file(instance, args.goals), steps
    rng = np.random.default_rng([convert(NonNegativeInt, args.seed, "seed"), 1])
    return with_random_goals(rng, instance, steps + 1), steps


def _check_arguments(args: argparse.Namespace) -> None:
    if args.goals and not args.lifelong:
        raise InputError("--goals is for --lifelong")
    if args.checkpoint and args.solver != "policy":
        raise InputError(f"--checkpoint is for --solver policy, not {args.solver}")
    inputs = args.map, args.scen, args.checkpoint, args.goals
    taken = [user_path(path).resolve() for path in inputs if path]
    for path, suffixes in ((args.out, ()), (args.video, VIDEO_SUFFIXES)):
        if path:
            check_output(path, *suffixes)
            if path.resolve() in taken:
                raise InputError(f"{path} is named twice, and would be overwritten")
            taken.append(path.resolve())


def describe(result: Mapping[str, Any]) -> str:
    collisions = result["agent_collisions"] + result["obstacle_collisions"]
    if "throughput" in result:
        idle = result["out_of_goals"]
        return (
            f"{result['agents']} agents reached {result['goals_reached']} goals in "
            f"{result['steps']} steps: {result['throughput']:.3f} a step, {result['moves']} moves, "
            f"{collisions} refused moves." + (f" {idle} ran out of goals." if idle else "")
        )
    if not result["solved"]:
        advice = "" if result["solver"] == "lacam" else "--solver lacam or "
        return f"Not solved. Try {advice}a larger --max-steps, or another --seed."
    return (
        f"Solved for {result['agents']} agents: makespan {result['makespan']}, sum of costs "
        f"{result['sum_of_costs']}, {result['moves']} moves, {collisions} refused moves."
    )
