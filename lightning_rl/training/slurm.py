"""The current SLURM job: its tasks, requeueing it, and the runs that it began before a requeue."""

import hashlib
import json
import logging
import os
import signal
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from lightning_rl.errors import InputError
from lightning_rl.files import atomic_write
from lightning_rl.system import USER_SIGNALS
from lightning_rl.tracking.lineage import RunIdentity
from lightning_rl.tracking.uri import runs_folder

log = logging.getLogger(__name__)

_SECONDS_FOR_SCONTROL = 60


def requeue_signals() -> tuple[signal.Signals, ...]:
    """Return the signals that warn a job of its time limit: `--signal=USR1`, or submitit's."""
    return USER_SIGNALS if "SLURM_JOB_ID" in os.environ else ()


@dataclass(frozen=True)
class Step:
    """The tasks that one `srun` started."""

    tasks: int
    nodes: int
    is_even: bool

    @classmethod
    def current(cls) -> Self | None:
        """None outside `srun`. A batch script has the same variables, and is one process."""
        variables = os.environ
        is_script = variables.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in variables
        if is_script or "SLURM_PROCID" not in variables:
            return None
        nodes = variables.get("SLURM_STEP_NUM_NODES") or variables.get("SLURM_NNODES") or 1
        is_even = "," not in variables.get("SLURM_STEP_TASKS_PER_NODE", "")
        return cls(int(variables.get("SLURM_NTASKS", 1)), int(nodes), is_even)


def job_id() -> str:
    """Return this job's id, in the form that `scontrol` and `squeue` use."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def requeue() -> None:
    """Put this job back in the queue. SLURM then ends its processes, so this comes last."""
    log.warning("stopped and saved; requeueing job %s", job_id())
    command = ["scontrol", "requeue", job_id()]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_SECONDS_FOR_SCONTROL
        )
        problem = done.returncode and (done.stderr.strip() or f"status {done.returncode}")
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem:
        log.warning("job %s could not be requeued: %s", job_id(), problem)


class RequeueRecord:
    """A file that records where a `fit` saves, so that it can resume after the job is requeued.

    A job may run several fits, so each is identified by its config and the checkpoint it resumes.
    """

    def __init__(self, config: dict[str, Any], resume: str) -> None:
        job = "-".join(filter(None, [os.environ.get("SLURM_CLUSTER_NAME"), job_id()]))
        digest = hashlib.sha256(json.dumps([config, resume], sort_keys=True).encode())
        self._path = runs_folder() / "jobs" / job / f"{digest.hexdigest()[:16]}.json"

    @classmethod
    def of_this_job(cls, config: dict[str, Any], resume: str) -> Self | None:
        return cls(config, resume) if "SLURM_JOB_ID" in os.environ else None

    def write(self, identity: RunIdentity, folder: Path) -> None:
        try:
            with atomic_write(self._path) as scratch:
                mark = {"run": asdict(identity), "folder": str(folder)}
                scratch.write_text(json.dumps(mark), encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}") from None

    def read(self) -> tuple[RunIdentity, Path] | None:
        """Return the run and its folder, if this job has been requeued since it wrote them."""
        if not int(os.environ.get("SLURM_RESTART_COUNT", 0)):
            return None
        if not self._path.exists():
            if self._path.parent.exists():
                log.warning(
                    "job %s had not run this config before it was requeued, so it starts as typed; "
                    "the runs that it had begun are named in %s",
                    *(job_id(), self._path.parent),
                )
            return None
        mark = json.loads(self._path.read_bytes())
        return RunIdentity.read(mark["run"]), Path(mark["folder"])
