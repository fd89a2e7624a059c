"""Stepping environments in subprocesses, for those slow enough to repay the messages."""

import atexit
import contextlib
import multiprocessing
import random
import signal
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from lightning_rl.envs.adapters.single import EnvGroup, group_step
from lightning_rl.envs.batched import Observed, Step
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError, RunError

_SECONDS_TO_CLOSE = 2.0


class SubprocessEnvs:
    """Deals `num_envs` environments to `workers` processes; `make(count)` builds one's share."""

    def __init__(self, make: Callable[[int], EnvGroup], num_envs: int, workers: int) -> None:
        self.num_envs = num_envs
        shares = np.array_split(np.arange(num_envs), min(workers, num_envs))
        self._workers = [_Worker(make, range(share[0], share[-1] + 1)) for share in shares]
        atexit.register(self.close)

    def reset(self, seeds: Mapping[int, int]) -> Observed:
        for worker in self._workers:
            own = worker.indices
            worker.send("reset", {i - own.start: seed for i, seed in seeds.items() if i in own})
        return _join([worker.receive() for worker in self._workers])

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        for worker in self._workers:
            own = worker.indices
            worker.send("step", actions[own], None if active is None else active[own])
        steps: list[Step] = [worker.receive() for worker in self._workers]
        reward, terminated, truncated = (
            np.concatenate([getattr(step, field) for step in steps])
            for field in ("reward", "terminated", "truncated")
        )
        metrics: dict[str, np.ndarray] = {}
        for worker, step in zip(self._workers, steps, strict=True):
            for key, values in step.metrics.items():
                metrics.setdefault(key, np.full(self.num_envs, np.nan))[worker.indices] = values
        observed = _join([step.observed for step in steps])
        return group_step(observed, reward, terminated, truncated, active, metrics)

    def close(self) -> None:
        atexit.unregister(self.close)
        while self._workers:
            self._workers.pop().close()


def _join(parts: Sequence[Observed]) -> Observed:
    fields = zip(*parts, strict=True)
    return Observed._make(None if rows[0] is None else np.concatenate(rows) for rows in fields)


class _Worker:
    def __init__(self, make: Callable[[int], EnvGroup], indices: range) -> None:
        self.indices = indices
        self._pipe, far_end = multiprocessing.Pipe()
        build = CloudpickleWrapper(lambda: make(len(indices)))  # type: ignore[type-var]
        self._process = multiprocessing.Process(
            target=_serve, args=(build, far_end, self._pipe), daemon=True
        )
        self._process.start()
        far_end.close()

    def send(self, method: str, *args: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` says why the worker has gone
            self._pipe.send((method, args))

    def receive(self) -> Any:
        name = f"the worker for envs {self.indices[0]} to {self.indices[-1]}"
        try:
            reply = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(_SECONDS_TO_CLOSE)
            raise RunError(f"{name} died with exit status {self._process.exitcode}") from None
        if isinstance(reply, InputError):
            raise reply
        if isinstance(reply, str):
            raise RunError(f"{name} failed:\n{reply}")
        return reply

    def close(self) -> None:
        self.send("close")
        self._pipe.close()
        self._process.join(_SECONDS_TO_CLOSE)
        self._process.kill()
        self._process.join()


def _serve(build: Callable[[], EnvGroup], pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()  # or the pipe would stay open after the parent is killed
    # These reach the whole process group, and the parent needs its envs until it has saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    torch.set_num_threads(1)  # a fork lacks the parent's threads, and torch would wait for them
    with contextlib.suppress(EOFError, OSError):
        envs, method = None, ""
        while method != "close":
            method, args = pipe.recv()
            try:
                if envs is None and method == "reset":
                    _seed_globals(derive_seed(args[0][0], "worker"))
                envs = envs or build()
                reply = getattr(envs, method)(*args)
            except InputError as error:
                reply = error
            except Exception:
                reply = traceback.format_exc()
            pipe.send(reply)


def _seed_globals(seed: int) -> None:
    """Forked workers would all draw the same numbers from NumPy, and unseeded ones from Python."""
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
