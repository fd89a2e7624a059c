"""Find collision-free paths for the agents of a MovingAI map and scenario."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_rl.errors import InputError, RunError
from lightning_rl.files import check_output, replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--map", required=True, type=Path, metavar="FILE", help="a .map file")
    add("--scen", required=True, type=Path, metavar="FILE", help="a .scen file")
    add("--agents", required=True, type=int, metavar="N", help="take the scenario's first N rows")
    add("--solver", choices=["policy", "lacam", "pibt"], default="policy", help="default: policy")
    add("--checkpoint", metavar="CKPT", help="a pico agent to use in place of the shipped policy")
    add(
        "--shield",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="pass the policy's choices through PIBT, so that none collides (default: yes)",
    )
    add("--max-steps", type=int, metavar="T", help="default: 4 x the longest trip, at least 256")
    add("--diagonal", action="store_true", help="allow diagonal moves too")
    add("--seed", type=int, default=0, help="default: 0")
    add("--out", type=Path, metavar="FILE", help="write the paths, as (row, column), in JSON")
    add("--video", type=Path, metavar="FILE", help="animate the paths: .gif or .mp4")


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.mapf.movingai import read_movingai

    _check_arguments(args)
    instance = read_movingai(args.map, args.scen, args.agents)

    from lightning_rl import mapf

    solver = args.solver
    if args.checkpoint:
        from lightning_rl.experiment.agent import load

        solver = load(args.checkpoint)
    options = {"seed": args.seed, "diagonal": args.diagonal}
    plan = mapf.solve(*instance, solver, args.shield, args.max_steps, **options)
    result = {"solver": args.solver, "agents": args.agents, **vars(plan)}
    del result["paths"]
    try:
        if args.out:
            with replacing(args.out) as scratch:
                scratch.write_text(json.dumps(result | {"paths": plan.paths.tolist()}) + "\n")
        if args.video:
            from lightning_rl.mapf.render import write_video

            write_video(instance, plan.paths, args.video)
    except OSError as error:
        raise RunError(f"cannot write the plan or its video: {error.strerror}") from None
    return result


def _check_arguments(args: argparse.Namespace) -> None:
    if args.checkpoint and args.solver != "policy":
        raise InputError(f"--checkpoint is for --solver policy, not {args.solver}")
    taken = [Path(path).resolve() for path in (args.map, args.scen, args.checkpoint) if path]
    for path, suffixes in ((args.out, ()), (args.video, (".gif", ".mp4"))):
        if path:
            check_output(path, *suffixes)
            if path.resolve() in taken:
                raise InputError(f"{path} is named twice, and would be overwritten")
            taken.append(path.resolve())


def describe(result: Mapping[str, Any]) -> str:
    if not result["solved"]:
        advice = "" if result["solver"] == "lacam" else "--solver lacam or "
        return f"Not solved. Try {advice}a larger --max-steps, or another --seed."
    collisions = result["agent_collisions"] + result["obstacle_collisions"]
    return (
        f"Solved for {result['agents']} agents: makespan {result['makespan']}, sum of costs "
        f"{result['sum_of_costs']}, {result['moves']} moves, {collisions} refused moves."
    )
