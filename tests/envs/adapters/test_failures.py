"""Envs that fail, hang or start processes, and the workers that hold them."""

import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress

import numpy as np
import psutil
import pytest

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import inspect_env
from lightning_rl.envs.vectorize import make_training_envs
from lightning_rl.errors import RunError
from tests.support.envs import Probe
from tests.support.processes import survivors
from tests.support.vector_envs import Counter

ACTIONS = np.zeros((3, 1), np.int64)


class Misbehaves(Probe):
    """Calls `fault` on the second step of an episode, if given the high action."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def pay(self, action):
        if self.t == 2 and self.is_high(action):
            self.fault(self)
        return 1.0


@contextmanager
def before_the_fault(fault, **keys):
    """Gives the call in which the last of the envs numbered 4 to 6 goes wrong."""
    config = EnvConfig(id=Misbehaves, kwargs={"fault": fault}, workers=2, **keys)
    with closing(make_training_envs(config, inspect_env(config), 3)) as envs:
        envs.reset(0, range(4, 7))
        for _ in range(4):
            envs.step(ACTIONS)
        yield lambda: envs.step(np.array([[0], [0], [1]]))


def raise_seed(env):
    raise ZeroDivisionError(f"seeded by {env.np_random_seed}")


def retry_for_ever(env):
    while True:
        with suppress(Exception):
            time.sleep(1)


def hang_deaf(env):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    time.sleep(60)


each_way = pytest.mark.parametrize("way", ["in_process", "subprocess"])


@each_way
def test_an_exception_says_which_env_episode_and_step_raised_it(way):
    with (
        before_the_fault(raise_seed, vectorization=way) as step,
        pytest.raises((ZeroDivisionError, RunError)) as caught,
    ):
        step()
    text = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    assert re.search(r"seeded by (\d+)\nin env 6, at step 2 of the episode with seed \1$", text)


def test_an_env_that_exits_in_a_worker_is_a_failure():
    with (
        before_the_fault(lambda env: sys.exit(0), vectorization="subprocess") as step,
        pytest.raises(RunError, match=r"(?s)SystemExit: 0.*in env 6"),
    ):
        step()


@each_way
def test_a_step_that_hangs_is_stopped_and_named(way):
    with (
        before_the_fault(retry_for_ever, vectorization=way, step_timeout=0.5) as step,
        pytest.raises(RunError, match=r"Misbehaves: step\(\) .*step_timeout=0.5.*\nin env 6"),
    ):
        step()


def test_a_vector_envs_step_that_hangs_is_stopped_and_named():
    kwargs = {"spoil": lambda env, fields: retry_for_ever(env)}
    with pytest.raises(RunError, match=r"Counter: step\(\) took longer"):
        inspect_env(EnvConfig(id=Counter, kwargs=kwargs, step_timeout=0.2))


def test_a_worker_that_cannot_be_interrupted_is_given_up_on_and_killed(monkeypatch):
    monkeypatch.setattr("lightning_rl.envs.adapters.workers._SECONDS_TO_CLOSE", 0.3)
    before = set(multiprocessing.active_children())
    with (
        before_the_fault(hang_deaf, vectorization="subprocess", step_timeout=0.5) as step,
        pytest.raises(RunError, match="Misbehaves: the worker for envs 2 to 2 took longer"),
    ):
        step()
    assert set(multiprocessing.active_children()) <= before


def test_an_env_may_start_a_process_which_ends_with_its_worker(tmp_path):
    def start(env):
        env.helper = multiprocessing.Process(target=time.sleep, args=[60])
        env.helper.start()
        (tmp_path / "pid").write_text(str(env.helper.pid))

    with before_the_fault(start, vectorization="subprocess") as step:
        step()
        helper = psutil.Process(int((tmp_path / "pid").read_text()))
    assert not survivors([helper])


def test_workers_outlast_the_signals_that_a_whole_job_gets():
    def signal_itself(env):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
            os.kill(os.getpid(), number)

    with before_the_fault(signal_itself, vectorization="subprocess") as step:
        assert step().reward.tolist() == [1, 1, 1]


def test_a_worker_can_use_torch_after_its_parents_threads_and_dies_with_it():
    script = """
import os, time, torch
from tests.envs.adapters.test_failures import before_the_fault

def multiply():
    return (torch.ones(500, 500) @ torch.ones(500, 500)).sqrt().sum()

def multiply_and_hang(env):
    multiply()
    print(os.getpid(), flush=True)
    time.sleep(600)

torch.set_num_threads(2)
multiply()
with before_the_fault(multiply_and_hang, vectorization="subprocess", step_timeout=30) as step:
    step()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        try:
            worker = psutil.Process(int(parent.stdout.readline()))
        finally:
            parent.kill()
    assert not survivors([worker])
