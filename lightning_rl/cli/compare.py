"""Compare groups of runs: statistics, figures and an HTML report."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_rl.errors import InputError
from lightning_rl.files import atomic_write, check_output, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--experiment", action="append", metavar="NAME", help="may repeat (default: as for fit)")
    add("--uri", help="the store (default: MLFLOW_TRACKING_URI, else ./mlflow.db)")
    add("--filter", default="", help="an MLflow filter, such as \"params.`env.id` = 'Acrobot-v1'\"")
    add("--metric", default="eval/return_mean", help="any logged metric (default: %(default)s)")
    add("--score", choices=["last", "best", "mean"], default="last", help="how to score a run")
    add("--lower-is-better", action="store_true", help="for a loss or a cost")
    add("--threshold", type=float, help="also give the steps and seconds taken to reach this")
    add("--group-by", action="append", default=[], metavar="KEY", help="may repeat")
    add("--maximize", action="append", default=[], metavar="METRIC", help="a Pareto objective")
    add("--minimize", action="append", default=[], metavar="METRIC", help="like --maximize")
    add(
        "--name",
        nargs=2,
        action="append",
        default=[],
        metavar=("WHICH", "NAME"),
        help="name a group, a task or the metric: --name algorithm.name=ppo PPO; may repeat",
    )
    add(
        "--smooth",
        type=float,
        default=0,
        metavar="STEPS",
        help="average the drawn curves over this",
    )
    add("--out", type=user_path, metavar="FILE", help="write an .html report, .json, .csv or .tex")
    add("--csv", type=user_path, metavar="FILE", help="write the table")
    add("--figures", type=user_path, metavar="FOLDER", help="write the figures as PDF, SVG and PNG")
    add("--no-log", action="store_true", help="do not log the report to MLflow")


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    if args.out:
        check_output(args.out, ".html", ".json", ".csv", ".tex")
    if args.csv:
        check_output(args.csv)
    if args.figures:
        check_output(args.figures / "figure.svg")

    from lightning_rl.experiment.comparison import Question, compare, log_comparison, tables

    question = Question(
        metric=args.metric,
        score=args.score,
        lower_is_better=args.lower_is_better,
        threshold=args.threshold,
        group_by=[key.strip() for keys in args.group_by for key in keys.split(",")],
        maximize=args.maximize,
        minimize=args.minimize,
        names=dict(args.name),
        smooth=args.smooth,
    )
    comparison = compare(args.experiment, question, uri=args.uri, where=args.filter)
    result = comparison.to_json()

    from lightning_rl.experiment.comparison import figures, latex, report

    drawn = figures.render(comparison, ["svg", "pdf", "png"] if args.figures else ["svg"])
    images = {name: data for files in drawn.values() for name, data in files.items()}
    documents = {
        ".html": report.as_html(result, drawn).encode(),
        ".json": json.dumps(result, indent=2).encode(),
        ".csv": tables.as_csv(result).encode(),
        ".tex": latex.as_latex(result).encode(),
    }
    files = {args.figures / name: data for name, data in images.items()} if args.figures else {}
    if args.csv:
        files[args.csv] = documents[".csv"]
    if args.out:
        files[args.out] = documents[args.out.suffix.lower()]
    for path, data in files.items():
        _write(path, data)
    artifacts = {f"report{suffix}": data for suffix, data in documents.items()} | images
    run_id = None if args.no_log else log_comparison(comparison, artifacts, args.uri)
    return result | {"files": [str(path) for path in files], "run_id": run_id}


def _write(path: Path, data: bytes) -> None:
    try:
        with atomic_write(path.resolve()) as scratch:
            scratch.write_bytes(data)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def describe(result: Mapping[str, Any]) -> str:
    from lightning_rl.experiment.comparison import tables

    lines = [f"Wrote {path}" for path in result["files"]]
    if result["run_id"]:
        lines.append(f"The report is among the artifacts of MLflow run {result['run_id']}")
    return "\n".join([tables.as_text(result), "", *lines]).rstrip()
