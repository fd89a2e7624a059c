"""Run each point of a sweep in a process of its own, a few at a time."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from lightning_rl.errors import InputError, RunError
from lightning_rl.system import signal_main_thread, signals_blocked, wait_for_any
from lightning_rl.training import slurm
from lightning_rl.training.signals import stop_signals

# Imported once, by the server that forks the workers.
PRELOADED = [
    "lightning_rl.experiment.fitting",
    "mlflow.store.tracking.sqlalchemy_store",
    "torch._dynamo",
]
_START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"  # macOS cannot fork safely
_POLL_SECONDS = 0.1
_SAVING_SECONDS = 180
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def visible_gpus() -> list[str]:
    """Return this process's GPUs, as `CUDA_VISIBLE_DEVICES` names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        return [name.strip() for name in listed.split(",") if name.strip()]
    import torch

    return [str(index) for index in range(torch.cuda.device_count())]


class Gpus:
    """Assigns this machine's GPUs to the runs of a sweep."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._taken: dict[str, list[str]] = {}

    def take(self, run: str, count: int) -> dict[str, str]:
        """Assign the `count` least used GPUs to `run`, and return its environment variables."""
        if not 0 < count <= len(self._names):
            return {}
        load = Counter(name for names in self._taken.values() for name in names)
        self._taken[run] = sorted(self._names, key=load.__getitem__)[:count]
        return {"CUDA_VISIBLE_DEVICES": ",".join(self._taken[run])}

    def release(self, run: str) -> None:
        self._taken.pop(run, None)


class _Worker(NamedTuple):
    process: BaseProcess
    answer: Connection
    stop: Connection  # closing it asks the worker to save and end; `terminate` kills on Windows

    def has_ended(self, seconds: float) -> bool:
        # A dead worker's own children may still hold the pipe open.
        return bool(wait_for_any([self.answer, self.process.sentinel], seconds))

    def result(self) -> Any:
        answers = []
        try:
            while not self.has_ended(_POLL_SECONDS):
                pass
            with self.answer, suppress(EOFError, BrokenPipeError):
                if self.answer.poll():
                    answers.append(self.answer.recv())
        except KeyboardInterrupt:
            self.process.kill()
            raise
        self.reap()
        status = self.process.exitcode
        return answers[0] if answers else RunError(f"its process ended with status {status}")

    def reap(self) -> None:
        self.process.join(_SAVING_SECONDS)
        self.process.kill()


class Workers:
    """Processes that each call one function, and that save and end if this process dies."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.signal: int | None = None  # the one that asked the sweep to stop
        self._running: dict[str, _Worker] = {}
        self._context: Any = multiprocessing.get_context(_START_METHOD)
        if _START_METHOD == "forkserver":
            self._context.set_forkserver_preload(PRELOADED)
            resource_tracker.ensure_running()
            # The server inherits the mask, so Ctrl-C during its imports prints no traceback.
            with signals_blocked([signal.SIGINT, *slurm.requeue_signals()]):
                forkserver.ensure_running()
        self._gpus = Gpus(self.call(visible_gpus) if size > 1 else [])

    def __len__(self) -> int:
        return len(self._running)

    @contextmanager
    def supervised(self) -> Iterator[None]:
        """Pass signals on to the workers, and leave none of them behind."""
        with on_stop_signals(self._stop):
            try:
                yield
            finally:
                for worker in self._running.values():
                    worker.stop.close()
                for worker in self._running.values():
                    worker.reap()

    def _stop(self, number: int, frame: object) -> None:
        is_second_interrupt = self.signal == number == signal.SIGINT
        self.signal = self.signal or number
        for worker in list(self._running.values()):
            if is_second_interrupt:
                worker.process.kill()
            else:
                worker.stop.close()

    def call(self, function: Callable[[], Any]) -> Any:
        """Call `function` in a new process and wait, so that this one need never import torch."""
        answer = self._spawn(function, None, {}).result()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def reattach(self, job: str) -> bool:
        """Always False: unlike a SLURM job, a local worker does not outlive its sweep."""
        return False

    def start(self, job: str, function: Callable[[], Any], log: Path, gpus: int = 0) -> None:
        """Call `function` in a new process, which writes to `log` and holds `busy_lock(log)`."""
        self._running[job] = self._spawn(function, log, self._gpus.take(job, gpus))
        if self.signal:
            self._running[job].stop.close()

    def wait(self) -> tuple[str, Any]:
        """Wait for a job to end. Return its key, and its function's result or exception."""
        # In turn, since Windows cannot wait for more than 63 handles at once.
        jobs, seconds = itertools.cycle(self._running), _POLL_SECONDS / len(self)
        job = next(job for job in jobs if self._running[job].has_ended(seconds))
        self._gpus.release(job)
        return job, self._running.pop(job).result()

    def _spawn(
        self, function: Callable[[], Any], log: Path | None, variables: dict[str, str]
    ) -> _Worker:
        answer, sender = self._context.Pipe(duplex=False)
        stopped, stop = self._context.Pipe(duplex=False)
        threads = str(max(cores() // self.size, 1))
        environment = dict.fromkeys(_THREAD_VARIABLES, threads) | dict(os.environ) | variables
        arguments = function, log, environment, sender, stopped
        process = self._context.Process(target=_work, args=arguments)
        with sender, stopped:
            process.start()
        return _Worker(process, answer, stop)


@contextmanager
def on_stop_signals(stop: Callable[[int, object], None]) -> Iterator[None]:
    """Have `stop` called on each signal that stops a sweep."""
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, stop) for number in stop_signals() if is_main}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def busy_lock(log: Path) -> FileLock:
    """Return the lock that a worker holds while it writes to `log`."""
    return FileLock(log.with_suffix(".lock"))


def _work(
    function: Callable[[], Any],
    log: Path | None,
    environment: dict[str, str],
    sender: Connection,
    stopped: Connection,
) -> None:
    os.environ.clear()  # the fork server keeps the environment that it was started with
    os.environ.update(environment)
    threading.Thread(target=_stop_when_asked, args=[stopped], daemon=True).start()
    with ExitStack() as stack:
        if log is not None:
            stack.enter_context(busy_lock(log))
            redirect_output(log)
        import torch

        with suppress(ValueError):
            torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
        answer = result_or_error(function)
    with suppress(OSError):
        sender.send(answer)


def redirect_output(log: Path) -> None:
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    # The streams of a Windows console cannot write to a file.
    sys.stdout = sys.stderr = os.fdopen(2, "w", 1, "utf-8", "backslashreplace", closefd=False)


def result_or_error(function: Callable[[], Any]) -> Any:
    """Call `function`. Return its result, or an exception that can be unpickled elsewhere."""
    try:
        return function()
    except (InputError, RunError) as error:
        return (InputError if isinstance(error, InputError) else RunError)(str(error))
    except SystemExit as error:
        return RunError.for_exit(error)
    except Exception as error:
        traceback.print_exc()
        return RunError(f"{type(error).__name__}: {error}")


def _stop_when_asked(stopped: Connection) -> None:
    wait_for_any([stopped])  # until the sweep closes it, or dies
    signal_main_thread(signal.SIGTERM)
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    time.sleep(_SAVING_SECONDS)
    os._exit(1)
