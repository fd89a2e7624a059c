"""Write a saved agent's policy in a format for deployment."""

import argparse
from collections.abc import Mapping
from typing import Any

from lightning_rl.cli._shared import add_checkpoint_argument
from lightning_rl.experiment.export import FORMATS, export

TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_argument(parser)
    parser.add_argument("--format", choices=FORMATS, default="onnx", help="default: onnx")
    parser.add_argument("--out", required=True, metavar="PATH", help="a file; for mlflow, a folder")


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    return export(
        args.checkpoint, args.out, args.format, args.overrides, allow_imports=args.allow_imports
    )


def describe(result: Mapping[str, Any]) -> str:
    lines = [f"Wrote {result['path']}{'' if result['greedy'] else ', which samples its actions'}"]
    for side in ("input", "output"):
        for port in result.get(f"{side}s", ()):
            shape = ", ".join(map(str, ("batch", *port["shape"])))
            lines.append(f"  {side:6} {port['name']}: {port['dtype']} [{shape}]")
    return "\n".join(lines)
