"""Run each point of a sweep as a SLURM job, which submitit submits. Jobs outlive the sweep."""

import logging
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning_rl.errors import InputError, RunError
from lightning_rl.experiment.sweeping.workers import (
    on_stop_signals,
    redirect_output,
    result_or_error,
)
from lightning_rl.files import atomic_write
from lightning_rl.training import slurm

log = logging.getLogger(__name__)

POLL_SECONDS = 15.0  # between queries to the controller, which all users share
_DEFAULT_MINUTES = 60
_LARGEST_ARRAY = 1000  # SLURM's default MaxArraySize allows no more
_SECONDS_TO_CANCEL = 180.0
_SECONDS_FOR_SHARED_DISK = 60.0
_INTERRUPTED = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "TIMEOUT")
_ENDED = (*_INTERRUPTED, "COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "DEADLINE", "GONE")
_USER_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_")  # which submitit would clear
_GPU_RESOURCE = r"\bgpu\b"
_RESERVED_OPTIONS = ("array", "job-name", "nodes", "ntasks", "ntasks-per-node", "output", "error")


class Preempted(RunError):
    """SLURM ended the job, and did not requeue it."""


def read_options(texts: Sequence[str]) -> dict[str, str | bool]:
    """Parse sbatch's long options, such as `partition=gpu` or `exclusive`."""
    options: dict[str, str | bool] = {}
    for text in texts:
        match = re.fullmatch(r"(?:--)?([a-z][a-z_-]*)(?:=(.+))?", text)
        if match is None or not text.isprintable():
            raise InputError(f"--sbatch {text!r} is not an option such as partition=gpu")
        name = match[1].replace("_", "-")
        if name in _RESERVED_OPTIONS:
            raise InputError(
                f"--sbatch {name} is set by the sweep; each run is one task, which starts its "
                "own trainer.devices"
            )
        options[name.replace("-", "_")] = match[2] or True
    return options


def has_gpus(options: dict[str, str | bool]) -> bool:
    """Whether the jobs ask for GPUs already, or go to a partition in which some node has one."""
    if _asks_for_gpus(options):
        return True
    named = options.get("partition") or os.environ.get("SBATCH_PARTITION")
    lines = _call("sinfo", "--noheader", "--format=%P %G").splitlines()
    return any(
        partition.rstrip("*") in str(named).split(",") if named else partition.endswith("*")
        for partition, resources in (line.split(maxsplit=1) for line in lines)
        if re.search(_GPU_RESOURCE, resources)
    )


def _asks_for_gpus(options: dict[str, str | bool]) -> bool:
    variables = {k: x for k, x in os.environ.items() if k.startswith("SBATCH_")}
    given = {k.removeprefix("SBATCH_").lower(): x for k, x in variables.items()} | options
    resources = f"{given.get('gres')},{given.get('tres_per_task')}"
    return any(x.startswith("gpus") for x in given) or bool(re.search(_GPU_RESOURCE, resources))


class SlurmJobs:
    """Has the interface of `Workers`. Points started between two waits form a job array for each
    number of GPUs.

    `folder` is the sweep's. Its jobs that are still queued or running are watched, not repeated.
    """

    def __init__(
        self, folder: Path, options: dict[str, str | bool], size: int, at_once: int | None
    ) -> None:
        import submitit

        self.size = size
        self.signal: int | None = None
        self._folder, self._options = folder, {"requeue": True} | options
        self._unsubmitted: dict[str, tuple[Callable[[], Any], Path, int]] = {}
        self._watched: dict[str, str] = {}  # the key of each job's point, by job id
        self._states: dict[str, str] = {}
        self._polled_at = -POLL_SECONDS
        self._earlier_jobs = jobs_in_queue(folder)
        (folder / "slurm").mkdir(mode=0o700, exist_ok=True)  # a job's config may hold a secret
        self._executor = submitit.SlurmExecutor(folder / "slurm")
        self._executor.update_parameters(
            job_name=_job_name(folder),
            time=_DEFAULT_MINUTES,
            array_parallelism=at_once or _LARGEST_ARRAY,
            stderr_to_stdout=True,
        )

    def __len__(self) -> int:
        return len(self._unsubmitted) + len(self._watched)

    @contextmanager
    def supervised(self) -> Iterator[None]:
        """On a signal, cancel the jobs, which save. If this process fails or dies, they go on."""
        with on_stop_signals(self._stop):
            yield

    def _stop(self, number: int, frame: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number

    def reattach(self, key: str) -> bool:
        """Watch the job that an earlier sweep submitted for this point, if it has not ended."""
        job = self._earlier_jobs.pop(key, None)
        if job is not None:
            self._watched[job] = key
        return job is not None

    def start(self, key: str, function: Callable[[], Any], log: Path, gpus: int = 0) -> None:
        self._unsubmitted[key] = function, log, 0 if _asks_for_gpus(self._options) else gpus

    def wait(self) -> tuple[str, Any]:
        """Wait for a job to end. Return its point's key, and its function's result or exception."""
        cancelled_at = None
        while True:
            if self.signal and self._unsubmitted:
                return self._unsubmitted.popitem()[0], Preempted("it was not submitted")
            self._submit()
            for job in self._watched:
                is_late = cancelled_at and time.monotonic() - cancelled_at > _SECONDS_TO_CANCEL
                if self._states.get(job) in _ENDED or is_late:
                    return self._watched.pop(job), self._result(job)
            if self.signal and cancelled_at is None:
                cancelled_at = time.monotonic()
                with suppress(RunError):
                    _call("scancel", *self._watched, *self._earlier_jobs.values())
            time.sleep(1)
            ending = {path.stem for path in self._folder.glob("slurm/*.answer")} & {*self._watched}
            if self.signal or ending or time.monotonic() - self._polled_at > POLL_SECONDS:
                self._poll()

    def _submit(self) -> None:
        import submitit

        settings = {k: v for k, v in os.environ.items() if k.startswith(_USER_VARIABLES)}
        while self._unsubmitted:
            gpus = next(iter(self._unsubmitted.values()))[2]
            keys = [key for key, x in self._unsubmitted.items() if x[2] == gpus][:_LARGEST_ARRAY]
            functions, logs, _ = zip(*map(self._unsubmitted.pop, keys), strict=True)
            options = self._options
            if gpus:  # `--gpus` needs SLURM's cons_tres plug-in, and `--gres` does not
                others = [str(options["gres"])] if "gres" in options else []
                options = options | {"gres": ",".join([*others, f"gpu:{gpus}"])}
            self._executor.update_parameters(additional_parameters=options)
            try:
                with submitit.helpers.clean_env():  # of a job that this sweep itself runs in
                    os.environ.update(settings)
                    jobs = self._executor.map_array(_work, keys, functions, logs)
            except (submitit.core.utils.FailedJobError, OSError) as error:
                raise InputError(f"sbatch refused the jobs: {str(error).strip()}") from None
            self._watched |= {job.job_id: key for job, key in zip(jobs, keys, strict=True)}

    def _poll(self) -> None:
        self._polled_at = time.monotonic()
        try:
            states = _states(self._folder)
        except RunError as error:  # the jobs go on while the controller is unreachable
            log.warning("%s", error)
            time.sleep(POLL_SECONDS)
        else:
            self._states = {job: states.get(job, "GONE") for job in self._watched}

    def _result(self, job: str) -> Any:
        state, file = self._states.get(job), self._folder / "slurm" / f"{job}.answer"
        deadline = time.monotonic() + _SECONDS_FOR_SHARED_DISK * (state == "COMPLETED")
        while not file.exists() and time.monotonic() < deadline:
            time.sleep(1)
        if file.exists():
            return pickle.loads(file.read_bytes())
        is_saved = file.with_suffix(".stopped").exists() and state != "CANCELLED"
        kind = Preempted if is_saved or state in _INTERRUPTED else RunError
        return kind(f"SLURM job {job} ended as {state}; its own log is in {file.parent}")


def jobs_in_queue(folder: Path) -> dict[str, str]:
    """Return the ids of this sweep's jobs that have not ended, by the keys of their points."""
    if not (folder / "slurm").exists():
        return {}
    import submitit

    jobs: list[Any] = [
        submitit.SlurmJob(folder / "slurm", job)
        for job, state in _states(folder).items()
        if state not in _ENDED
    ]
    return {x.submission().args[0]: x.job_id for x in jobs if x.paths.submitted_pickle.exists()}


def _job_name(folder: Path) -> str:
    return f"sweep-{folder.name}"


def _states(folder: Path) -> dict[str, str]:
    # submitit would ask sacct, which knows nothing on a cluster that keeps no accounts.
    which = ["--me", f"--name={_job_name(folder)}", "--states=all", "--all", "--array"]
    lines = _call("squeue", *which, "--noheader", "--format=%i %T").splitlines()
    return dict(line.split() for line in lines)


def _call(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except subprocess.CalledProcessError as error:
        raise RunError(f"{command[0]} failed: {error.stderr.strip()}") from None


def _work(key: str, function: Callable[[], Any], log: Path) -> None:
    """The job. `key` is here for `jobs_in_queue` to read."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # which submitit ignores
    redirect_output(log)
    answer = result_or_error(function)
    # A job that was stopped may be requeued, and have another answer.
    is_stopped = getattr(answer, "status", None) == "stopped"
    name = f"{slurm.job_id()}.{'stopped' if is_stopped else 'answer'}"
    with atomic_write(log.parent / "slurm" / name) as scratch:
        scratch.write_bytes(pickle.dumps(answer))
    if is_stopped or isinstance(answer, Exception):
        sys.exit(1)
