"""Many runs from one command: configs x grid x seeds, or a search."""

import functools
import itertools
import math
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from lightning_rl.config import read_config
from lightning_rl.config.sources import split_overrides
from lightning_rl.errors import InputError, require_extra
from lightning_rl.experiment.sweeping import axes
from lightning_rl.experiment.sweeping.history import SweepHistory
from lightning_rl.experiment.sweeping.jobs import SlurmJobs, has_gpus, jobs_in_queue, read_options
from lightning_rl.experiment.sweeping.points import Cluster, Outcome, Point, Variant, check, digest
from lightning_rl.experiment.sweeping.runner import Progress, Runner
from lightning_rl.experiment.sweeping.workers import Workers, busy_lock
from lightning_rl.system import WINDOWS
from lightning_rl.tracking import open_client, store
from lightning_rl.tracking.uri import address, runs_folder, tracking_uri
from lightning_rl.training import slurm

__all__ = ["Plan", "SweepResult", "sweep"]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What to sweep. The fields are the options of the `sweep` command, spelt as they are there.

    Args:
        configs: Config files or presets. Each is swept separately.
        seeds: The seeds of every combination. By default, each config's own.
        grid: Keys and their values, such as `"algorithm.lr=1e-3,3e-4"`.
        overrides: `KEY=VALUE` settings for every run.
        jobs: How many runs train at a time. By default one, or a whole grid on a cluster.
        search: Keys and ranges for Optuna, such as `"algorithm.lr=log:1e-5:1e-2"`.
        trials: The number of a search's trials, including those of earlier calls.
        prune: Whether a search stops trials that are below the median.
        launcher: Whether runs are processes on this machine or SLURM jobs.
        sbatch: Long options for sbatch, such as `"partition=gpu"`.
    """

    configs: Sequence[str]
    seeds: Sequence[int] = ()
    grid: Sequence[str] = ()
    overrides: Sequence[str] = ()
    jobs: int | None = None
    search: Sequence[str] = ()
    trials: int = 20
    prune: bool = True
    launcher: Literal["local", "slurm"] = "local"
    sbatch: Sequence[str] = ()


@dataclass(frozen=True)
class SweepResult:
    """The result of `sweep`, with the fields of `sweep --json`.

    Attributes:
        experiment: The name of the MLflow experiment.
        uri: The store, or None if the config names none.
        parent_run_id: The MLflow run under which the sweep's runs are nested.
        runs: Each run's `name`, `config`, `values`, `seed`, `status`, `run_id`,
            `eval_return_mean`, `eval_cost_excess`, `skipped`, `error` and `log`.
        best: A search's best `overrides` and their `eval_return_mean`, and under a cost limit
            their `eval_cost_excess`.
        signal: The signal that stopped the sweep, if one did.
    """

    experiment: str
    uri: str | None
    parent_run_id: str
    runs: list[dict[str, Any]]
    best: dict[str, Any] | None
    signal: int | None


def sweep(plan: Plan) -> SweepResult:
    """Check every config, then run whatever is not yet finished.

    As with any use of `multiprocessing`, a script must call this under `if __name__ == "__main__"`.

    Args:
        plan: The configs, seeds, and grid or search space.

    Returns:
        How each run ended. A run that fails is reported here, and does not stop the others.

    Raises:
        InputError: If the plan or any of its configs is invalid. No run has started then.
    """
    grid, space = axes.read_grid(plan.grid), axes.read_space(plan.search)
    variants = _variants(plan, grid, space)
    options = _sbatch_options(plan)
    local = Workers(plan.jobs or 1 if plan.launcher == "local" else 1)
    points = _check_in_worker(local, plan, variants)
    if space and not points[0].stored["eval"]["episodes"]:
        raise InputError("a search goes by evaluation return, so eval.episodes cannot be 0")
    uri, experiment = _destination(points)
    description = {"configs": ", ".join(plan.configs), "overrides": " ".join(plan.overrides)}
    # More seeds, values or trials continue a sweep. A search's trials must stay comparable.
    searched = space and [point.all_keys[-1] for point in points]
    key = digest([address(uri), experiment, description, list(grid), searched])
    description |= {"seeds": str(plan.seeds), "axes": " ".join([*plan.grid, *plan.search])}
    total = plan.trials * (len(plan.seeds) or 1) if space else len(points)
    with _locked_folder(key) as folder:
        # The queue is read before the store, so that a job which ends meanwhile is seen in one.
        workers: Workers | SlurmJobs = local
        if plan.launcher == "slurm":
            size = (plan.jobs or 1) if space else total  # SLURM itself holds back a grid's jobs
            workers = SlurmJobs(folder, options, size, plan.jobs)
        elif shutil.which("squeue") and jobs_in_queue(folder):
            raise InputError("this sweep has SLURM jobs that have not ended; add --launcher slurm")
        history = SweepHistory(uri, experiment, key, description)
        status, best = "FAILED", None
        progress = Progress(total)
        runner = Runner(workers, history, folder, progress)
        try:
            with progress, workers.supervised():
                if space:
                    journal = folder / f"{history.parent_id}.optuna"
                    best = _search(plan, journal, local, runner)
                else:
                    for point in points:
                        runner.submit(point)
                    runner.run()
            runs = _rows(runner)
            succeeded = all(run["status"] in ("finished", "pruned") for run in runs)
            status = "KILLED" if workers.signal else "FINISHED" if succeeded else "FAILED"
        finally:
            history.close(status)
    if workers.signal in slurm.requeue_signals():  # of a job that this sweep itself runs in
        slurm.requeue()
    shown = address(uri) if points[0].tracking.uri else None
    return SweepResult(experiment, shown, history.parent_id, runs, best, workers.signal)


def _check_in_worker(workers: Workers, plan: Plan, variants: list[Variant]) -> list[Point]:
    cluster = None if plan.launcher == "local" else Cluster(has_gpus(read_options(plan.sbatch)))
    return workers.call(functools.partial(check, variants, plan.overrides, plan.seeds, cluster))


def _sbatch_options(plan: Plan) -> dict[str, str | bool]:
    if plan.launcher not in ("local", "slurm"):
        raise InputError(f"--launcher is local or slurm, not {plan.launcher}")
    if plan.launcher == "local" and plan.sbatch:
        raise InputError("--sbatch needs --launcher slurm")
    options = read_options(plan.sbatch)
    if plan.launcher == "slurm":
        if WINDOWS:
            raise InputError("SLURM does not run on Windows; leave out --launcher slurm")
        require_extra("slurm", "submitit", "a sweep on a cluster")
        if not all(map(shutil.which, ("sbatch", "srun", "squeue", "sinfo"))):
            raise InputError("--launcher slurm needs sbatch, srun, squeue and sinfo on PATH")
    return options


def _search(plan: Plan, journal: Path, workers: Workers, runner: Runner) -> dict[str, Any] | None:
    from lightning_rl.experiment.sweeping.search import Search

    search = Search(
        journal,
        axes.read_space(plan.search),
        lambda choices: _check_in_worker(workers, plan, [(plan.configs[0], choices)]),
        runner,
        trials=plan.trials,
        seeds=len(plan.seeds) or 1,
        prune=plan.prune,
    )
    runner.run(search.submit_more)
    return search.best()


def _variants(
    plan: Plan, grid: dict[str, list[str]], space: dict[str, axes.SearchRange | list[str]]
) -> list[Variant]:
    """Each config with each choice of values; for a search, the choices at its edges."""
    if not plan.configs:
        raise InputError("nothing to sweep; give --config at least once")
    if plan.trials < 1 or (plan.jobs is not None and plan.jobs < 1):
        raise InputError("--jobs and --trials must be at least 1")
    if space and (grid or len(plan.configs) > 1):
        raise InputError("a search takes one --config and no --grid; search choices as key=a,b")
    for key, _ in split_overrides(plan.overrides):
        if key in grid or key in space or (key == "seed" and plan.seeds):
            raise InputError(f"{key} is both swept and set by an override")
    count = len(plan.configs) * math.prod(map(len, grid.values())) * (len(plan.seeds) or 1)
    if count > axes.MAX_POINTS:
        raise InputError(f"that is {count:,} runs; a sweep may have at most {axes.MAX_POINTS:,}")
    for config in plan.configs:
        read_config([config], plan.overrides)  # a syntax error need not wait for torch
    if space:
        edges = {
            key: [str(axis.low), str(axis.high)] if isinstance(axis, axes.SearchRange) else axis
            for key, axis in space.items()
        }
        first = {key: values[0] for key, values in edges.items()}
        return [(plan.configs[0], first | {key: x}) for key in edges for x in edges[key]]
    choices = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return list(itertools.product(plan.configs, choices))


def _destination(points: Sequence[Point]) -> tuple[str, str]:
    """Return the store and the experiment, which all points must share."""
    if not all(point.tracking.enabled for point in points):
        raise InputError("a sweep needs tracking.enabled, to learn what has finished")
    uri, *others = {tracking_uri(point.tracking.uri) for point in points}
    names: set[str] = set()
    if not others:
        open_client(uri)
        with store.reading(uri) as client:
            configured = {point.tracking.experiment for point in points}
            names = {store.experiment_name(client, name) for name in configured}
    if len(names) != 1:
        raise InputError("the configs differ in tracking.uri or tracking.experiment; override it")
    return uri, names.pop()


@contextmanager
def _locked_folder(key: str) -> Iterator[Path]:
    """Lock the sweep's folder of logs, and wait for workers that an earlier sweep left."""
    folder = runs_folder() / "sweeps" / key
    lock = FileLock(folder / "lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError("the same sweep is already running in this folder") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    try:
        for log in folder.glob("*.log"):
            try:
                with busy_lock(log).acquire(blocking=False):
                    continue
            except Timeout:
                print("waiting for a run of the earlier sweep to save and end", file=sys.stderr)
            with busy_lock(log):
                pass
        yield folder
    finally:
        lock.release()


def _rows(runner: Runner) -> list[dict[str, Any]]:
    return [
        {
            "name": point.name,
            "config": point.source,
            "values": point.choices,
            "seed": point.stored["seed"],
            **asdict(runner.outcomes.get(key, Outcome(status="stopped"))),
            "log": str(runner.log_path(point)),
        }
        for key, point in runner.points.items()
    ]
