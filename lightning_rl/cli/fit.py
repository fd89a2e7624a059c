"""Train an agent, or continue a run."""

import argparse
import dataclasses
import os
import sys
import textwrap
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from lightning_rl.cli._shared import add_allow_imports_argument, command_line
from lightning_rl.errors import InputError

TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        "-c",
        action="append",
        default=[],
        metavar="FILE_OR_PRESET",
        help="a YAML file, or a preset such as ppo/cartpole; may repeat, and the last wins",
    )
    parser.add_argument(
        "--resume", "--ckpt_path", metavar="CKPT", help="a checkpoint, or an MLflow run id"
    )
    parser.add_argument(
        "--print_config", action="store_true", help="print the complete config, and do not train"
    )
    add_allow_imports_argument(parser)


def run(args: argparse.Namespace) -> Mapping[str, Any] | None:
    if not (args.config or args.resume or args.overrides):
        raise InputError(f"nothing to train; try {command_line('fit', '--config', 'ppo/cartpole')}")

    from lightning_rl.config import read_config
    from lightning_rl.system import block_signals
    from lightning_rl.tracking.uploader_process import uploader_process
    from lightning_rl.training.slurm import requeue_signals

    # A syntax error need not wait for torch. A resume's overrides may index the stored lists.
    given = read_config(args.config, () if args.resume else args.overrides)
    # SLURM's warning signals would end the process during the imports; `StopSignals` unblocks them.
    block_signals(requeue_signals())
    with uploader_process() if _needs_mlflow(args, given.layers.values) else nullcontext():
        return _fit(args)


def _needs_mlflow(args: argparse.Namespace, given: Mapping[str, Any]) -> bool:
    """Whether this process is known to need MLflow, before its config has been checked."""
    tracking = given.get("tracking", {})
    enabled = isinstance(tracking, Mapping) and tracking.get("enabled", True)
    is_tracked = str(enabled).lower() == "true"  # as typed, it is still text
    is_first_rank = all(os.environ.get(name, "0") == "0" for name in ("RANK", "SLURM_PROCID"))
    return is_tracked and is_first_rank and not (args.resume or args.print_config)


def _fit(args: argparse.Namespace) -> Mapping[str, Any] | None:
    from lightning_rl.experiment import fitting
    from lightning_rl.schema.masking import mask
    from lightning_rl.tracking.uri import address, tracking_uri
    from lightning_rl.training.slurm import requeue_signals

    given = args.config, args.overrides, args.resume, args.allow_imports
    try:
        with fitting.prepared(*given) as (config, saved):
            if args.print_config:
                return {"config": mask(config.stored)}
            result = fitting.run(config, saved)
    except fitting.Interrupted as stop:
        result, args.exit_status = stop.result, stop.code
        if result.last_checkpoint and not stop.is_finished:
            resume = command_line("fit", "--resume", result.last_checkpoint)
            unless = ", unless SLURM requeues the job" if requeue_signals() else ""
            print(f"Stopped and saved. To resume{unless}:\n  {resume}", file=sys.stderr)
    # Under torchrun every rank comes here, and only the one that saved prints a result.
    if not result.last_checkpoint:
        return None
    fields = dataclasses.asdict(result)
    if result.run_id and config.tracking.uri and not args.json:
        fields["uri"] = address(tracking_uri(config.tracking.uri))
    return fields


def describe(result: Mapping[str, Any]) -> str:
    if "config" in result:
        from lightning_rl.config import to_yaml

        return to_yaml(result["config"]).rstrip()
    lines = [f"Trained {result['env_steps']:,} steps in {result['train_seconds']:.1f} s."]
    if result["eval_return_mean"] is not None:
        lines[0] += f" Last evaluation: mean return {result['eval_return_mean']:.5g}."
    if result["findings"]:
        lines.append("Diagnosis:")
    for finding in result["findings"]:
        text = f"{finding['rule']}: {finding['evidence']}"
        lines += textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="    ")
        lines.append(f"    {finding['advice']}")
    if result["run_id"]:
        lines.append(f"MLflow run: {result['run_id']}")
    checkpoint = result["best_checkpoint"] or result["last_checkpoint"]
    lines += ["Next:", f"  {command_line('evaluate', '--checkpoint', checkpoint)}"]
    if result["run_id"]:
        store = ["--uri", result["uri"]] if "uri" in result else []
        lines.append(f"  {command_line('ui', *store)}")
    return "\n".join(lines)
