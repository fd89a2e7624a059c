"""Score a saved agent on fresh episodes."""

import argparse
import dataclasses
from collections.abc import Mapping
from typing import Any

from lightning_rl.cli._shared import add_checkpoint_argument

TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_argument(parser)
    parser.add_argument("--episodes", type=int, metavar="N", help="default: eval.episodes")
    parser.add_argument("--video", metavar="FILE", help="record the first episode: .gif or .mp4")
    parser.add_argument(
        "--noise",
        type=_levels,
        default=(),
        metavar="0,0.1,...",
        help="also score with observation noise of each of these standard deviations",
    )
    parser.add_argument(
        "--plot", metavar="FILE", help="draw return against --noise: .png, .svg or .pdf"
    )
    parser.add_argument("--raster", metavar="FILE", help="draw the spikes of the first episode")


def _levels(text: str) -> list[float]:
    try:
        return [float(level) for level in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list like 0,0.1,0.2") from None


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.experiment.evaluating import evaluate

    options = {key: getattr(args, key) for key in ("episodes", "video", "noise", "plot", "raster")}
    options["allow_imports"] = args.allow_imports
    return dataclasses.asdict(evaluate(args.checkpoint, args.overrides, **options))


def describe(result: Mapping[str, Any]) -> str:
    headline = (
        f"Return {result['return_mean']:.5g} +- {result['return_std']:.3g} over "
        f"{result['episodes']} episodes of {result['length_mean']:.1f} steps on average."
    )
    metrics = [f"  {name}: {x:.6g}" for name, x in result["metrics"].items()]
    sweep = [
        f"With noise {row['noise']:g}: {row['return_mean']:.5g} +- {row['return_std']:.3g}"
        for row in result["noise_sweep"]
    ]
    return "\n".join([headline, *metrics, *sweep])
