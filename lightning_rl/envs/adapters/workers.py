"""Stepping environments in subprocesses, for those slow enough to repay the messages."""

import contextlib
import math
import multiprocessing
import os
import random
import signal
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from lightning_rl.envs.adapters.single import EnvGroup, group_step
from lightning_rl.envs.batched import Observed, Step
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.timeouts import overdue
from lightning_rl.errors import InputError, RunError

_SECONDS_TO_CLOSE = 2.0
_POLL_SECONDS = 0.25  # between checks that a silent worker is alive
# These may reach every process of a job, and the parent needs its envs until it has saved.
_IGNORED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class SubprocessEnvs:
    """Deals `num_envs` environments to `workers` processes; `make(count)` builds one's share.

    The envs keep to their own `timeout`. A worker that is stuck in native code cannot, and is given
    up on once all its envs' time is spent.
    """

    def __init__(
        self,
        make: Callable[[int], EnvGroup],
        num_envs: int,
        workers: int,
        name: str,
        timeout: float | None = None,
    ) -> None:
        self.num_envs = num_envs
        self.current: int | None = None
        self._workers: list[_Worker] = []
        # A process waits for its children as it exits, and not every kind runs `atexit` first.
        self._close = Finalize(None, _close_all, (self._workers,), exitpriority=0)
        for share in np.array_split(np.arange(num_envs), min(workers, num_envs)):
            self._workers.append(_Worker(make, range(share[0], share[-1] + 1), name, timeout))
        self._is_built = False

    def _ask(self, method: str, arguments: list[Any], is_timed: bool = True) -> list[Any]:
        """Call `method` in every worker, each with its own arguments, and give the replies."""
        self.current, replies = None, []
        for worker, own in zip(self._workers, arguments, strict=True):
            worker.send(method, *own)
        answers = (worker.receive(is_timed) for worker in self._workers)
        if method in ("call", "set_attr"):  # read every reply, as the caller may catch a failure
            answers = (answer for answer in list(answers))
        for worker, reply in zip(self._workers, answers, strict=True):
            if isinstance(reply, _Failure):
                self.current = None if reply.env is None else worker.indices[reply.env]
                raise reply.error
            replies.append(reply)
        return replies

    def reset(self, seeds: Mapping[int, int], steps: Sequence[int] = ()) -> Observed:
        shares = [worker.indices for worker in self._workers]
        if not self._is_built:
            self._ask("build", [[seeds[own.start]] for own in shares], is_timed=False)
            self._is_built = True
        parts = [
            [{i - own.start: x for i, x in seeds.items() if i in own}, steps[own.start : own.stop]]
            for own in shares
        ]
        return _join(self._ask("reset", parts))

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        replies = self._ask("call", [[name, args, kwargs]] * len(self._workers), is_timed=False)
        return [result for reply in replies for result in reply]

    def set_attr(self, name: str, value: Any) -> None:
        self._ask("set_attr", [[name, value]] * len(self._workers), is_timed=False)

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        shares = [worker.indices for worker in self._workers]
        parts = [[actions[own], None if active is None else active[own]] for own in shares]
        steps: list[Step] = self._ask("step", parts)
        reward, terminated, truncated = (
            np.concatenate([getattr(step, field) for step in steps])
            for field in ("reward", "terminated", "truncated")
        )
        metrics: dict[str, np.ndarray] = {}
        for worker, step in zip(self._workers, steps, strict=True):
            for key, values in step.metrics.items():
                metrics.setdefault(key, np.full(self.num_envs, np.nan))[worker.indices] = values
        observed = _join([step.observed for step in steps])
        joined = group_step(observed, reward, terminated, truncated, active, metrics)
        infos = [step.info for step in steps if step.info is not None]
        return joined._replace(info=np.concatenate(infos)) if infos else joined

    def close(self) -> None:
        self._close()


def _join(parts: Sequence[Observed]) -> Observed:
    fields = zip(*parts, strict=True)
    return Observed._make(None if rows[0] is None else np.concatenate(rows) for rows in fields)


class _Failure(NamedTuple):
    error: InputError | RunError
    env: int | None  # among the worker's own


class _Worker:
    """Not a daemon, since an env may start processes of its own."""

    def __init__(
        self, make: Callable[[int], EnvGroup], indices: range, name: str, timeout: float | None
    ) -> None:
        self.indices = indices
        self._name = f"{name}: the worker for envs {indices[0]} to {indices[-1]}"
        self._timeout = timeout
        self._pipe, far_end = multiprocessing.Pipe()
        build = CloudpickleWrapper(lambda: make(len(indices)))  # type: ignore[type-var]
        arguments = build, self._name, far_end, self._pipe
        self._process = multiprocessing.Process(target=_serve, args=arguments)
        self._process.start()
        far_end.close()

    def send(self, method: str, *args: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` says why the worker has gone
            self._pipe.send((method, args))

    def receive(self, is_timed: bool) -> Any:
        timeout = self._timeout if is_timed and self._timeout else math.inf
        deadline = time.monotonic() + timeout * len(self.indices) + _SECONDS_TO_CLOSE
        with contextlib.suppress(EOFError, OSError):
            # An env's own processes would hold the pipe of a dead worker open.
            while not self._pipe.poll(_POLL_SECONDS):
                if not self._process.is_alive():
                    raise EOFError
                if time.monotonic() > deadline:
                    raise overdue(self._name, timeout)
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
    build: Callable[[], EnvGroup], name: str, pipe: Connection, parents_end: Connection
) -> None:
    parents_end.close()  # or the pipe would stay open after the parent is killed
    for number in _IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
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
    _kill_descendants(None)  # they inherited `_IGNORED_SIGNALS`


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
