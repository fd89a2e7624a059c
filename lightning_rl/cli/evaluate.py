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
    parser.add_argument("--render", action="store_true", help="show the episodes in a window")
    parser.add_argument(
        "--operations",
        action="store_true",
        help="also print the network's operations, sparsity and size, as for a spiking one",
    )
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
    from lightning_rl.nn.cost import COSTS

    names = ("episodes", "video", "render", "noise", "plot", "raster", "allow_imports")
    options = {name: getattr(args, name) for name in names}
    result = dataclasses.asdict(evaluate(args.checkpoint, args.overrides, **options))
    is_spiking = "membrane_updates" in result["metrics"]
    if not (args.json or args.operations or is_spiking):
        result["metrics"] = {name: x for name, x in result["metrics"].items() if name not in COSTS}
    return result


def describe(result: Mapping[str, Any]) -> str:
    from lightning_rl.nn.cost import COSTS

    metrics = dict(result["metrics"])
    lowest, highest, greedy = (metrics.pop(x, None) for x in ("return_min", "return_max", "greedy"))
    mode = "" if greedy is None else " greedy" if greedy else " sampled"
    count = f"{result['episodes']}{mode} episode" + "s" * (result["episodes"] > 1)
    lines = [
        f"Return {result['return_mean']:.5g} +- {result['return_std']:.3g} over {count} of "
        f"{result['length_mean']:.1f} steps on average (from {lowest:.5g} to {highest:.5g})."
    ]
    lines += [f"  {name}: {x:.6g}" for name, x in metrics.items() if name not in COSTS]
    lines += [
        f"With noise {row['noise']:g}: {row['return_mean']:.5g} +- {row['return_std']:.3g}"
        for row in result["noise_sweep"]
    ]
    costs = [f"  {name}: {metrics[name]:.6g}" for name in COSTS if name in metrics]
    return "\n".join([*lines, "The cost of acting:", *costs] if costs else lines)
