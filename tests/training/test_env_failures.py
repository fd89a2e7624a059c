"""Envs that raise, exit or hang."""

import os
import signal
import time
from pathlib import Path

import pytest

from lightning_rl.cli import main
from tests.support.commands import Command, command
from tests.support.launchers import launch
from tests.support.processes import survivors
from tests.support.runs import differing, train
from tests.support.stores import section, training_runs, weights

ENV = """
import ctypes, multiprocessing, os, sys, time
from pathlib import Path
from tests.support.envs import Drift

class Trap(Drift):
    '''The episode with the seed of this env's `at`th is fatal, whenever it is played.'''

    def __init__(self, fault="raise", at=6, rank=0):
        super().__init__()
        self.fault, self.episodes = fault, 0
        self.at = at if rank == int(os.environ.get("LOCAL_RANK", 0)) else None

    def reset(self, *, seed=None, options=None):
        self.episodes, self.episode_seed = self.episodes + 1, seed
        if self.fault == "hang at the start" and Path("saved/.lock").exists():
            Path("trapped").touch()
            time.sleep(1000)
        if self.episodes == self.at and not list(Path().glob("fatal-*")):
            Path(f"fatal-{seed}").touch()
        return super().reset(seed=seed)

    def step(self, action):
        if self.t == 3 and Path(f"fatal-{self.episode_seed}").exists():
            Path("trapped").touch()
            match self.fault:
                case "raise":
                    raise ZeroDivisionError("a rare bug")
                case "exit":
                    sys.exit(0)
                case "hang":
                    time.sleep(1000)
                case "hang in C":
                    mutex = ctypes.create_string_buffer(128)
                    for _ in range(2):
                        ctypes.CDLL(None).pthread_mutex_lock(mutex)
        return super().step(action)

class Parent(Drift):
    def __init__(self):
        super().__init__()
        self.child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[1000])
        self.child.start()

    def close(self):
        time.sleep(0.2)
        self.child.terminate()
        self.child.join()
"""
FIT = ["fit", "algorithm.name=a2c", "env.id=trap.py:Trap", "env.num_envs=2", "eval.episodes=0"]
FIT += ["total_steps=400", "seed=3", "checkpoint.dir=saved", "trainer.accelerator=cpu"]
LAST = Path("saved/last.ckpt")


@pytest.fixture(autouse=True)
def project(in_temporary_folder):
    Path("trap.py").write_text(ENV)


@pytest.mark.parametrize(
    ("fault", "says"), [("raise", "a rare bug"), ("exit", "sys.exit(0) at")], ids=["raise", "exit"]
)
def test_a_late_failure_is_saved_and_named_and_a_resume_gets_past_it(fault, says, capsys):
    assert main([*FIT, f"env.kwargs.fault={fault}"]) == 1
    error, saved = capsys.readouterr().err, section(LAST)["env_steps"]
    assert says in error
    assert f"trap.py:Trap, with seed 3, after {saved} steps" in error
    assert f"fit --resume {LAST.resolve()}" in error
    assert [run.info.status for run in training_runs()] == ["FAILED"]
    healthy = {"id": "tests.support.envs:Drift", "num_envs": 2}
    config = {"algorithm": {"name": "a2c"}, "env": healthy, "total_steps": 400, "seed": 3}
    assert differing(weights(LAST), train(config, stop_at=saved - 10).weights) == []

    assert main(["fit", "--resume", str(LAST)]) == 0
    assert [run.info.status for run in training_runs()] == ["FINISHED"]


def test_a_run_that_failed_in_its_last_evaluation_is_only_evaluated_on_resume():
    env = {"id": "trap.py:Trap", "num_envs": 2, "kwargs": {"at": 5}}
    config = {"algorithm": {"name": "a2c"}, "env": env, "eval": {"episodes": 4, "num_envs": 1}}
    with pytest.raises(ZeroDivisionError):
        train(config, total_steps=10, checkpoint={"dir": "saved"})
    before = weights(LAST)
    next(Path().glob("fatal-*")).rename("fatal-never")
    run = train(resume=LAST)
    assert [step for step, _ in run.logged("eval/return_mean")] == [10]
    assert differing(weights(run.result.best_checkpoint), before) == []


def test_a_plug_in_that_exits_as_it_is_imported_is_a_failure(capsys):
    Path("trap.py").write_text("raise SystemExit(0)")
    assert main(FIT) == 1
    assert "sys.exit(0)" in capsys.readouterr().err


@pytest.mark.parametrize(
    "sections",
    [
        {"algorithm": {"name": "dqn", "learning_starts": 8, "batch_size": 4}},
        {"algorithm": {"name": "dqn", "learning_starts": 8, "federation": {"clients": 2}}},
        {"algorithm": {"name": "a2c"}, "eval": {"episodes": 20, "num_envs": 1, "every_steps": 20}},
    ],
    ids=["replay", "federation", "in evaluation"],
)
def test_all_ranks_save_together_when_one_ranks_env_fails(sections):
    env = {"id": "trap.py:Trap", "num_envs": 2, "kwargs": {"rank": 1, "at": 5}}
    config = {"env": env, "total_steps": 400, "checkpoint": {"dir": "saved"}}

    def one_rank(rank):
        with pytest.raises(Exception, match=["another rank's", "a rare bug"][rank]):
            train(config, sections, trainer={"devices": 2})
        saved = section(LAST)["env_steps"]
        return saved, train(resume=LAST, eval={"episodes": 0}).result.env_steps

    for saved, resumed in launch(2, one_rank):
        assert 0 < saved < 400 <= resumed


@pytest.mark.parametrize(
    ("more", "is_saved"),
    [
        (["env.kwargs.fault=hang", "env.vectorization=subprocess"], True),
        (["env.kwargs={fault: hang, rank: 1}", "trainer.devices=2"], True),
        (["env.kwargs.fault=hang in C"], False),
    ],
    ids=["in a worker", "on another rank", "where Python cannot interrupt"],
)
def test_sigterm_ends_a_run_whose_env_hangs_and_all_its_processes(more, is_saved):
    with Command(*FIT, *more, "checkpoint.stop_seconds=0.5") as fit:
        fit.wait_for(Path("trapped").exists)
        others, process, began = fit.descendants(), fit._child.process, time.monotonic()
        os.kill(fit.pid, signal.SIGTERM)
        process.join(60)
        assert time.monotonic() - began < 40
        assert (fit.finish().status if is_saved else process.exitcode) == 143
    assert not survivors(others)
    assert LAST.exists() == is_saved
    assert [run.info.status for run in training_runs()] == ["KILLED"]


def test_sigterm_ends_a_run_whose_env_hangs_before_its_first_step():
    with Command(*FIT, "env.kwargs.fault=hang at the start", "checkpoint.stop_seconds=0.1") as fit:
        fit.wait_for(Path("trapped").exists)
        os.kill(fit.pid, signal.SIGTERM)
        assert fit.finish().status == 143


def test_an_env_can_terminate_a_process_that_it_forked_without_stopping_the_run():
    more = ["env.id=trap.py:Parent", "eval={episodes: 1, every_steps: 200}"]
    done = command(*FIT, *more, "checkpoint.stop_seconds=0.01", "--json")
    assert (done.status, done.json["env_steps"]) == (0, 400)
