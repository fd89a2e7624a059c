"""Stepping environments in subprocesses, for those whose steps cost more than the messages."""

import contextlib
import math
import multiprocessing
import os
import pickle
import random
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
import psutil
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from lightning_rl import plugins, trust
from lightning_rl.envs.adapters.in_process import InProcessEnvs
from lightning_rl.envs.batched import Observed, Step
from lightning_rl.envs.carried_state import Record
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.wrappers import timeout_error
from lightning_rl.errors import InputError, RunError, SettingError
from lightning_rl.system import ignore_job_signals, wait_for_any

_SECONDS_TO_CLOSE = 2.0
_POLL_SECONDS = 0.25  # between checks that a silent worker is alive


class SubprocessEnvs:
    """`InProcessEnvs` split over `env.workers` processes, with the same methods.

    Each env enforces `env.step_timeout` itself. A worker that is stuck in native code cannot, and
    is abandoned once the timeouts of all its envs have passed.
    """

    def __init__(
        self, config: EnvConfig, interface: EnvInterface, num_envs: int, is_saved: bool
    ) -> None:
        self.num_envs = num_envs
        self.current: int | None = None
        self._workers: list[_Worker] = []
        # A process waits for its children as it exits, and not every kind runs `atexit` first.
        self.close = Finalize(None, _close_all, (self._workers,), exitpriority=0)
        workers = min(config.workers or os.cpu_count() or 1, num_envs)
        for share in np.array_split(np.arange(num_envs), workers):
            build = partial(InProcessEnvs, config, interface, len(share), is_saved)
            self._workers.append(_Worker(config, build, range(share[0], share[-1] + 1)))
        self._shares = [worker.indices for worker in self._workers]

    def _ask(self, method: str, arguments: list[Any], is_timed: bool = True) -> list[Any]:
        """Call `method` in every worker, each with its own arguments, and return the replies."""
        self.current, replies = None, []
        for worker, args in zip(self._workers, arguments, strict=True):
            worker.send(method, *args)
        answers = (worker.receive(is_timed) for worker in self._workers)
        if method in ("call", "set_attr"):  # read every reply, as the caller may catch a failure
            answers = (answer for answer in list(answers))
        for worker, reply in zip(self._workers, answers, strict=True):
            if isinstance(reply, _Failure):
                self.current = None if reply.env is None else worker.indices[reply.env]
                raise reply.error
            replies.append(reply)
        return replies

    def build(self, seeds: Sequence[int]) -> None:
        self._ask("build", [[seeds[share.start]] for share in self._shares], is_timed=False)

    def reset(
        self, seeds: Mapping[int, int], schedule_steps: Sequence[int] = ()
    ) -> tuple[Observed, dict[int, Record]]:
        arguments = []
        for share in self._shares:
            local_seeds = {i - share.start: seed for i, seed in seeds.items() if i in share}
            arguments.append([local_seeds, schedule_steps[share.start : share.stop]])
        observed, records = zip(*self._ask("reset", arguments), strict=True)
        return Observed(*_concatenate_fields(observed)), {
            share[i]: record
            for share, own in zip(self._shares, records, strict=True)
            for i, record in own.items()
        }

    def load_carried(self, records: Sequence[Record | None], is_edited: bool) -> list[str]:
        arguments = [[records[x.start : x.stop], is_edited] for x in self._shares]
        replies = self._ask("load_carried", arguments, is_timed=False)
        return [name for reply in replies for name in reply]

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        replies = self._ask("call", [[name, args, kwargs]] * len(self._workers), is_timed=False)
        return [result for reply in replies for result in reply]

    def set_attr(self, name: str, value: Any) -> None:
        self._ask("set_attr", [[name, value]] * len(self._workers), is_timed=False)

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        arguments = [[actions[x], None if active is None else active[x]] for x in self._shares]
        steps: list[Step] = self._ask("step", arguments)
        observed = Observed(*_concatenate_fields(step.observed for step in steps))
        reward, terminated, truncated, info = _concatenate_fields(
            (step.reward, step.terminated, step.truncated, step.info) for step in steps
        )
        metrics: dict[str, np.ndarray] = {}
        for share, step in zip(self._shares, steps, strict=True):
            for key, values in step.metrics.items():
                metrics.setdefault(key, np.full(self.num_envs, np.nan))[share] = values
        done = None if all(step.done is None for step in steps) else terminated | truncated
        return Step(observed, observed, reward, terminated, truncated, done, active, metrics, info)


def _concatenate_fields(parts: Iterable[Sequence[np.ndarray | None]]) -> list[Any]:
    return [None if rows[0] is None else np.concatenate(rows) for rows in zip(*parts, strict=True)]


class _Failure(NamedTuple):
    error: InputError | RunError
    env: int | None  # among the worker's own


class _Inheritance:
    """What a fork inherits. A worker that is spawned instead gets it by unpickling this."""

    def __init__(self, config: EnvConfig) -> None:
        self._config = config

    def __reduce__(self) -> tuple[Any, ...]:
        env = cloudpickle.dumps((self._config, find_env(self._config)))
        return _inherit, (plugins.imported_files, trust.permissions(), env)


def _inherit(files: list[str], permissions: trust.Permissions, env: bytes) -> None:
    for file in files:
        plugins.import_module(file)
    trust.adopt(permissions)
    config, source = pickle.loads(env)
    try:
        find_env(config)
    except SettingError:  # the parent's script or notebook registered it
        gym.registry[source.id] = source


class _Worker:
    """One worker process. It is not a daemon, since an env may start processes of its own."""

    def __init__(self, config: EnvConfig, build: Any, indices: range) -> None:
        self.indices = indices
        self._name = f"{config.name}: the worker for envs {indices[0]} to {indices[-1]}"
        self._timeout = config.step_timeout
        self._pipe, far_end = multiprocessing.Pipe()
        arguments = _Inheritance(config), CloudpickleWrapper(build), self._name, far_end, self._pipe
        self._process = multiprocessing.Process(target=_serve, args=arguments)
        try:
            self._process.start()
        except (pickle.PicklingError, TypeError) as error:
            raise SettingError(
                "env.vectorization",
                f"{config.name} cannot be sent to a new process ({error}); have the env make that "
                "object itself, or set env.vectorization=in_process",
            ) from None
        far_end.close()

    def send(self, method: str, *args: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` says why the worker has gone
            self._pipe.send((method, args))

    def receive(self, is_timed: bool) -> Any:
        timeout = self._timeout if is_timed and self._timeout else math.inf
        deadline = time.monotonic() + timeout * len(self.indices) + _SECONDS_TO_CLOSE
        with contextlib.suppress(EOFError, OSError):
            # An env's own processes would hold the pipe of a dead worker open.
            while not wait_for_any([self._pipe], _POLL_SECONDS):
                if not self._process.is_alive():
                    raise EOFError
                if time.monotonic() > deadline:
                    raise timeout_error(self._name, timeout)
            return self._pipe.recv()
        self._process.join(_SECONDS_TO_CLOSE)
        raise RunError(f"{self._name} died with exit status {self._process.exitcode}")

    def close(self, deadline: float) -> None:
        """Wait for it to exit, as it was told to, and kill it after the `deadline`."""
        self._pipe.close()
        self._process.join(max(deadline - time.monotonic(), 0))
        if self._process.is_alive():
            _kill_descendants(self._process.pid)
            self._process.kill()
            self._process.join()


def _close_all(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.send("close")
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    while workers:
        workers.pop().close(deadline)


def _kill_descendants(pid: int | None) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _serve(
    _: object,
    build: Callable[[], InProcessEnvs],
    name: str,
    pipe: Connection,
    parents_end: Connection,
) -> None:
    parents_end.close()  # or the pipe would stay open after the parent is killed
    ignore_job_signals()  # the parent needs its envs until it has saved
    torch.set_num_threads(1)  # a fork lacks the parent's threads, and torch would wait for them
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        envs, method = None, ""
        while method != "close":
            method, args = pipe.recv()
            try:
                if method == "build":
                    _seed_globals(derive_seed(args[0], "worker"))
                    envs, reply = build(), None
                else:
                    reply = envs and getattr(envs, method)(*args)
            except (InputError, RunError) as error:
                reply = _Failure(error, envs.current if envs else None)
            except (Exception, SystemExit):
                failure = RunError(f"{name} failed:\n{traceback.format_exc().rstrip()}")
                reply = _Failure(failure, envs.current if envs else None)
            pipe.send(reply)
    _kill_descendants(None)  # they ignore the same signals


def _exit_with_parent() -> None:
    """A worker whose env hangs would not notice that its pipe has closed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    _kill_descendants(None)
    os._exit(1)


def _seed_globals(seed: int) -> None:
    """Forked workers would all draw the same numbers from NumPy, and unseeded ones from Python."""
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
