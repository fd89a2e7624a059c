"""Round an agent's weights to a few bits, and measure its return after that."""

import argparse
import dataclasses
from collections.abc import Mapping
from typing import Any

from lightning_rl.cli._shared import add_checkpoint_argument

TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_checkpoint_argument(parser)
    add("--out", required=True, metavar="FILE", help="the new checkpoint: .ckpt")
    add("--bits", type=int, default=8, help="for each weight, with its sign (default: 8)")
    add("--episodes", type=int, default=20, metavar="N", help="how many to score (default: 20)")


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.experiment.quantizing import quantize

    options = {"bits": args.bits, "episodes": args.episodes, "allow_imports": args.allow_imports}
    return dataclasses.asdict(quantize(args.checkpoint, args.out, args.overrides, **options))


def describe(result: Mapping[str, Any]) -> str:
    return (
        f"Return on fresh episodes with {result['bits']}-bit weights: "
        f"{result['return_after']:.5g}, from {result['return_before']:.5g}.\n"
        f"Wrote {result['checkpoint']}"
    )
