"""Score a saved agent on fresh episodes."""

import argparse
import dataclasses
from collections.abc import Mapping
from typing import Any

TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint", required=True, metavar="CKPT", help="a file, or an MLflow run id (its best)"
    )
    parser.add_argument("--episodes", type=int, metavar="N", help="default: eval.episodes")
    parser.add_argument("--video", metavar="FILE", help="film the first episode: .gif or .mp4")


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.experiment.evaluating import evaluate

    result = evaluate(args.checkpoint, args.overrides, episodes=args.episodes, video=args.video)
    return dataclasses.asdict(result)


def describe(result: Mapping[str, Any]) -> str:
    headline = (
        f"Return {result['return_mean']:.5g} +- {result['return_std']:.3g} over "
        f"{result['episodes']} episodes of {result['length_mean']:.1f} steps on average."
    )
    return "\n".join([headline, *(f"  {name}: {x:.6g}" for name, x in result["metrics"].items())])
