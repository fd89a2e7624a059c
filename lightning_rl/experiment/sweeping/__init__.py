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
from lightning_rl.experiment.sweeping.jobs import SlurmJobs, jobs_in_queue, read_options
from lightning_rl.experiment.sweeping.ledger import Ledger
from lightning_rl.experiment.sweeping.points import Outcome, Point, Variant, check, digest
from lightning_rl.experiment.sweeping.progress import Progress
from lightning_rl.experiment.sweeping.runner import Runner
from lightning_rl.experiment.sweeping.workers import Workers, busy_lock
from lightning_rl.tracking import open_client, store
from lightning_rl.tracking.uri import address, runs_folder, tracking_uri
from lightning_rl.training import slurm

__all__ = ["Plan", "SweepResult", "sweep"]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The arguments of the `sweep` command, spelt as they are there."""

    configs: Sequence[str]
    seeds: Sequence[int] = ()  # by default, each config's own
    grid: Sequence[str] = ()
    overrides: Sequence[str] = ()
    jobs: int | None = None  # by default one, or all of a grid on a cluster
    search: Sequence[str] = ()
    trials: int = 20
    prune: bool = True
    launcher: Literal["local", "slurm"] = "local"
    sbatch: Sequence[str] = ()


@dataclass(frozen=True)
class SweepResult:
    """The fields of `sweep --json`."""

    experiment: str
    uri: str | None  # of the store, unless it is the one that commands use by default
    parent_run_id: str
    runs: list[dict[str, Any]]
    best: dict[str, Any] | None  # of a search
    signal: int | None  # the one that stopped it


def sweep(plan: Plan) -> SweepResult:
    """Check every config, then run whatever is not yet finished.

    As with any use of `multiprocessing`, a script must call this under `if __name__ == "__main__"`.
    """
    grid, space = axes.read_grid(plan.grid), axes.read_space(plan.search)
    variants = _variants(plan, grid, space)
    options = _sbatch_options(plan)
    local = Workers(plan.jobs or 1 if plan.launcher == "local" else 1)
    points = _checked(local, plan, variants)
    if space and not points[0].stored["eval"]["episodes"]:
        raise InputError("a search goes by evaluation return, so eval.episodes cannot be 0")
    uri, experiment = _destination(points)
    about = {"configs": ", ".join(plan.configs), "overrides": " ".join(plan.overrides)}
    # More seeds, values or trials continue a sweep. A search's trials must stay comparable.
    key = digest(
        [address(uri), experiment, about, list(grid), space and [p.released_key for p in points]]
    )
    about |= {"seeds": str(plan.seeds), "axes": " ".join([*plan.grid, *plan.search])}
    total = plan.trials * (len(plan.seeds) or 1) if space else len(points)
    with _own_folder(key) as folder:
        # The queue is read before the store, so that a job which ends meanwhile is seen in one.
        workers: Workers | SlurmJobs = local
        if plan.launcher == "slurm":
            size = (plan.jobs or 1) if space else total  # SLURM itself holds back a grid's jobs
            workers = SlurmJobs(folder, options, size, plan.jobs)
        elif shutil.which("squeue") and jobs_in_queue(folder):
            raise InputError("this sweep has SLURM jobs that have not ended; add --launcher slurm")
        ledger = Ledger(uri, experiment, key, about)
        status, best = "FAILED", None
        progress = Progress(total)
        runner = Runner(workers, ledger, folder, progress)
        try:
            with progress, workers.supervised():
                if space:
                    journal = folder / f"{ledger.parent_id}.optuna"
                    best = _search(plan, journal, local, runner, progress)
                else:
                    for point in points:
                        runner.submit(point)
                    runner.run()
            runs = _rows(runner)
            is_whole = all(run["status"] in ("finished", "pruned") for run in runs)
            status = "KILLED" if workers.signal else "FINISHED" if is_whole else "FAILED"
        finally:
            ledger.close(status)
    if workers.signal in slurm.requeue_signals():  # of a job that this sweep itself runs in
        slurm.requeue()
    shown = address(uri) if points[0].tracking.uri else None
    return SweepResult(experiment, shown, ledger.parent_id, runs, best, workers.signal)


def _checked(workers: Workers, plan: Plan, variants: list[Variant]) -> list[Point]:
    runs_here = plan.launcher == "local"
    return workers.call(functools.partial(check, variants, plan.overrides, plan.seeds, runs_here))


def _sbatch_options(plan: Plan) -> dict[str, str | bool]:
    if plan.launcher not in ("local", "slurm"):
        raise InputError(f"--launcher is local or slurm, not {plan.launcher}")
    if plan.launcher == "local" and plan.sbatch:
        raise InputError("--sbatch needs --launcher slurm")
    options = read_options(plan.sbatch)
    if plan.launcher == "slurm":
        require_extra("slurm", "submitit", "a sweep on a cluster")
        if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
            raise InputError("--launcher slurm needs sbatch, srun and squeue on PATH")
    return options


def _search(
    plan: Plan, journal: Path, workers: Workers, runner: Runner, progress: Progress
) -> dict[str, Any] | None:
    from lightning_rl.experiment.sweeping.search import Search

    search = Search(
        journal,
        axes.read_space(plan.search),
        lambda choices: _checked(workers, plan, [(plan.configs[0], choices)]),
        runner,
        progress,
        trials=plan.trials,
        seeds=len(plan.seeds) or 1,
        prune=plan.prune,
    )
    runner.run(search.submit_more)
    return search.best()


def _variants(
    plan: Plan, grid: dict[str, list[str]], space: dict[str, axes.Span | list[str]]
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
            key: [str(axis.low), str(axis.high)] if isinstance(axis, axes.Span) else axis
            for key, axis in space.items()
        }
        first = {key: values[0] for key, values in edges.items()}
        return [(plan.configs[0], first | {key: x}) for key in edges for x in edges[key]]
    choices = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return list(itertools.product(plan.configs, choices))


def _destination(points: Sequence[Point]) -> tuple[str, str]:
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
def _own_folder(key: str) -> Iterator[Path]:
    """The sweep's folder of logs, once no other process is at work in it."""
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
            "log": str(runner.log(point)),
        }
        for key, point in runner.points.items()
    ]
