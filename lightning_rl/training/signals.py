"""Turning signals into a request to stop at the next safe point, and seeing that one comes."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn, Self

import psutil

from lightning_rl.training import slurm

# Launchers forward signals, so a repeat that comes sooner than this is not the user insisting.
_SECONDS_BEFORE_INSISTING = 3.0
_SECONDS_TO_UNWIND = 8.0

_listening: list["StopSignals"] = []


def stop_signals() -> tuple[signal.Signals, ...]:
    return (signal.SIGINT, signal.SIGTERM, *slurm.requeue_signals())


def exit_at_once(status: int) -> NoReturn:
    """End this process, whose main thread is stuck, and all that it started."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.kill()
    os._exit(status)


class Overdue(BaseException):
    """Raised in an env that is still busy long after a signal; not for the env to catch."""


class StopSignals:
    """While entered, notes the first stop signal in `received`. A later Ctrl-C aborts at once.

    `patience` seconds after SIGTERM or Ctrl-C, if `is_in_env()`, the main thread gets `Overdue`.
    If it is stuck where Python cannot raise, the process exits without saving.
    """

    def __init__(self, patience: float | None) -> None:
        self.received: int | None = None
        self.is_in_env: Callable[[], bool] = lambda: True  # as envs are built before training
        self.before_giving_up: Callable[[], None] = lambda: None
        self.pass_on: Callable[[int], None] = lambda number: None
        self._patience = patience
        self._is_overdue = False
        self._since = time.monotonic()
        self._previous: dict[int, Any] = {}
        self._exit = contextlib.ExitStack()

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                self._previous.setdefault(number, signal.signal(number, self._note))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals())

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._since = number, time.monotonic()
            if number == signal.SIGINT and os.isatty(2) and not int(os.getenv("LOCAL_RANK", 0)):
                os.write(2, b"\nStopping after this rollout, to save the run.\n")
        elif number == signal.SIGINT and time.monotonic() - self._since > _SECONDS_BEFORE_INSISTING:
            raise KeyboardInterrupt
        if self._is_overdue and self.is_in_env():
            self._is_overdue = False
            raise Overdue

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        # Python's handlers wait for a call into C to return, but this pipe is written to at once.
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        over = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(reader, over), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            over.set()
            with contextlib.suppress(BlockingIOError):
                os.write(writer, b"\0")
            watcher.join()
            os.close(reader)
            os.close(writer)

    def _watch(self, reader: int, over: threading.Event) -> None:
        number = 0
        while number not in (signal.SIGINT, signal.SIGTERM):
            (number,) = os.read(reader, 1)
            if over.is_set():
                return
        self.pass_on(number)
        wait = self._patience
        while not over.wait(wait):
            wait = 0.1
            if self.is_in_env():
                self._is_overdue = True
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                if not over.wait(_SECONDS_TO_UNWIND) and self.is_in_env():
                    os.write(2, b"error: stuck since the signal; stopping without saving\n")
                    self.before_giving_up()
                    exit_at_once(128 + number)

    def _restore_handlers(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._exit.callback(self._restore_handlers)
            self._exit.enter_context(self._watched())
            _listening.append(self)
            self._exit.callback(_listening.remove, self)
            self.listen()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()


def _stop_listening() -> None:
    """A process that an env forks must end when it is terminated, and not stop the run."""
    while _listening:
        signal.set_wakeup_fd(-1)
        signals = _listening.pop()
        signals._restore_handlers()
        for number in slurm.requeue_signals():  # which SLURM sends to the whole job
            signal.signal(number, signal.SIG_IGN)


os.register_at_fork(after_in_child=_stop_listening)
