"""Write a saved agent's episodes as a Minari dataset."""

import argparse
import dataclasses
import signal
from collections.abc import Mapping
from typing import Any

from lightning_rl.cli._shared import add_checkpoint_argument

TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_argument(parser)
    parser.add_argument("--episodes", required=True, type=int, metavar="N")
    parser.add_argument("--out", required=True, metavar="PATH", help="a new or empty folder")
    parser.add_argument(
        "--random-fraction",
        type=float,
        default=0.0,
        metavar="F",
        help="play this share of the episodes with random actions",
    )


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.experiment.collecting import collect

    options = {key: getattr(args, key) for key in ("episodes", "out", "random_fraction")}
    options["allow_imports"] = args.allow_imports
    # SIGTERM raises as Ctrl-C does, so that a half-written dataset is removed.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return dataclasses.asdict(collect(args.checkpoint, args.overrides, **options))
    finally:
        signal.signal(signal.SIGTERM, before)


def describe(result: Mapping[str, Any]) -> str:
    return (
        f"Wrote {result['episodes']:,} episodes ({result['steps']:,} steps) to {result['path']}. "
        f"Their return is {result['return_mean']:.5g} +- {result['return_std']:.3g}."
    )
