"""On a real slurmctld and slurmd. Where there are none, test_launchers.py covers the signals."""

import json
import os
import re
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from lightning_rl.cli import main
from lightning_rl.experiment.comparison import compare
from lightning_rl.experiment.sweeping import jobs
from lightning_rl.tracking import record
from tests.support.commands import Command
from tests.support.processes import PATIENCE, survivors
from tests.support.runs import differing, train_on
from tests.support.stores import section, training_runs, weights

ROOT = Path(__file__).parents[2]
LOCAL_SLURM = runpy.run_path(str(ROOT / "scripts/local_slurm.py"))
OBSTACLE = LOCAL_SLURM["obstacle"]()
pytestmark = [pytest.mark.slurm, pytest.mark.skipif(OBSTACLE is not None, reason=str(OBSTACLE))]

ENV = """
import os, time
from pathlib import Path
from tests.support.envs import Drift

class Held(Drift):
    '''While there is a file named after this life of the job, it crawls, and says so.'''

    steps = 0

    def step(self, action):
        self.steps += 1
        life = os.environ.get("SLURM_RESTART_COUNT", "0")
        if self.steps > 20 and Path(f"hold-{life}").exists():
            Path(f"held-{life}-{os.getpid()}").touch()
            time.sleep(0.2)
        return super().step(action)
"""
CONFIG = {
    "total_steps": 2000,
    "algorithm": {"name": "a2c", "rollout_steps": 2, "normalize_rewards": False},
    "network": {"normalize_observations": False},  # or `auto` would play the env, and be held
    "env": {"id": "held.py:Held", "num_envs": 2},
    "eval": {"episodes": 1, "every_steps": 1000},
    "trainer": {"accelerator": "cpu"},
}


@pytest.fixture(autouse=True)
def cluster(in_temporary_folder, monkeypatch):
    Path("held.py").write_text(ENV)
    Path("my.yaml").write_text(json.dumps(CONFIG))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    with LOCAL_SLURM["cluster"]() as variables:
        monkeypatch.setenv("SLURM_CONF", variables["SLURM_CONF"])
        yield


def call(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def held(life):
    """The process ids of the tasks that are crawling."""
    return [int(path.name.rpartition("-")[2]) for path in Path().glob(f"held-{life}-*")]


def queue():
    return call("squeue", "--noheader", "--array", "--format=%i").split()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, [x.read_text() for x in Path().rglob("*.out")]
        time.sleep(0.2)


def test_a_two_task_job_preempted_twice_ends_as_an_undisturbed_one_and_affects_no_other():
    page = (ROOT / "docs/clusters.md").read_text()
    Path("train.sbatch").write_text(re.search(r"(?s)(#!/bin/bash.*?)```", page)[1])
    for life in "01":
        Path(f"hold-{life}").touch()
    two_nodes = ["--nodes=2", "--ntasks-per-node=1"]
    job = call("sbatch", "--parsable", *two_nodes, "train.sbatch", "-c", "my.yaml")
    wait_until(lambda: held(0))
    call("scancel", "--signal=USR1", job)  # as before the time limit
    wait_until(lambda: held(1))
    call("sbatch", "--partition=urgent", "--ntasks=8", "--wrap=true")
    wait_until(lambda: not queue())

    (run,) = training_runs()
    assert (run.info.status, len(record.attempts(run.data.tags))) == ("FINISHED", 3)
    assert "JobState=COMPLETED" in call("scontrol", "show", "job", job)
    (last,) = Path("mlruns").rglob("last.ckpt")
    assert len(section(last)["run"]["history"]) == 3  # each life saved, and the next went on
    Path("hold-0").unlink()
    assert differing(weights(last), train_on(2, CONFIG)[0].weights) == []

    call(
        "sbatch", "--wait", "--ntasks-per-node=1", "train.sbatch", "-c", "my.yaml", "total_steps=8"
    )
    later = training_runs()[1]
    (last,) = Path("mlruns").glob(f"*/{later.info.run_id}/**/last.ckpt")
    assert (later.info.status, section(last)["env_steps"]) == ("FINISHED", 8)


def test_a_six_run_sweep_survives_its_own_death_and_that_of_its_jobs(capfd, monkeypatch):
    monkeypatch.setattr(jobs, "POLL_SECONDS", 1)
    sweep = ["sweep", "-c", "my.yaml", "--seeds", "0-2", "--grid", "algorithm.lr=0.1,0.2"]
    sweep += ["total_steps=1000", "--json"]
    on_slurm = [*sweep, "--launcher", "slurm", "--jobs", "2"]
    assert main([*on_slurm, "--sbatch", "partition=absent"]) == 2
    assert "invalid partition" in capfd.readouterr().err.lower()

    Path("hold-0").touch()
    with Command(*on_slurm, "--sbatch", "time=30") as first:
        first.wait_for(lambda: len(held(0)) == 2)
    submitted = queue()
    assert (len(submitted), len({job.partition("_")[0] for job in submitted})) == (6, 1)
    assert main(sweep) == 2
    assert "add --launcher slurm" in capfd.readouterr().err
    # The first requeues itself, as before its time limit. The sweep must submit the other again.
    tasks = list(map(psutil.Process, held(0)))
    for task, number in zip(tasks, (signal.SIGUSR2, signal.SIGTERM), strict=True):
        task.send_signal(number)
    assert not survivors(tasks, PATIENCE)
    Path("hold-0").unlink()

    assert main(on_slurm) == 0
    result = json.loads(capfd.readouterr().out)
    runs = training_runs()
    assert [run.info.status for run in runs] == ["FINISHED"] * 6
    assert [len(record.attempts(run.data.tags)) for run in runs] == [2, 2, 1, 1, 1, 1]
    assert {row["run_id"] for row in result["runs"]} == {run.info.run_id for run in runs}
    assert [group.n for group in compare().groups] == [3, 3]
    assert queue() == []
