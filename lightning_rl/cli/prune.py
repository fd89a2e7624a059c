"""Remove the neurons that a spiking agent does not need."""

import argparse
import dataclasses
from collections.abc import Mapping
from typing import Any

from lightning_rl.cli._shared import add_checkpoint_argument

TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_argument(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="the new checkpoint: .ckpt")
    parser.add_argument(
        "--episodes", type=int, default=100, metavar="N", help="how many to record (default: 100)"
    )
    parser.add_argument(
        "--max-loss",
        type=float,
        metavar="RETURN",
        help="also remove near-silent and redundant neurons, for at most this loss of mean return",
    )


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.experiment.pruning import prune

    options = {
        "episodes": args.episodes,
        "max_loss": args.max_loss,
        "allow_imports": args.allow_imports,
    }
    return dataclasses.asdict(prune(args.checkpoint, args.out, args.overrides, **options))


def describe(result: Mapping[str, Any]) -> str:
    before, after = (" + ".join(map(str, result[f"neurons_{x}"])) for x in ("before", "after"))
    return (
        f"Kept {after} of {before} neurons. Return on fresh episodes: "
        f"{result['return_after']:.5g}, from {result['return_before']:.5g}.\n"
        f"Wrote {result['checkpoint']}"
    )
