"""Turn signals into a request to stop at the next safe point, with a timeout for stuck envs."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn, Self

import psutil

from lightning_rl.system import after_fork, signal_main_thread, unblock_signals
from lightning_rl.training import slurm

# Launchers forward signals, so a repeat that comes sooner than this is not a second Ctrl-C.
_SECONDS_BEFORE_SECOND_INTERRUPT = 3.0
_SECONDS_TO_UNWIND = 8.0

_listening: list["StopSignals"] = []


def stop_signals() -> tuple[signal.Signals, ...]:
    """Return the signals that ask a run to save and stop."""
    return (signal.SIGINT, signal.SIGTERM, *slurm.requeue_signals())


def exit_at_once(status: int) -> NoReturn:
    """Kill this process's children and exit, even if the main thread is stuck."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.kill()
    os._exit(status)


class StopTimeout(BaseException):
    """Raised in an env that is still busy long after a signal. Envs must not catch it."""


class StopSignals:
    """A context manager that records the first stop signal. A later Ctrl-C aborts at once.

    Args:
        patience: Seconds after SIGTERM or Ctrl-C at which `StopTimeout` is raised in an env that is
            still busy. If it is stuck where Python cannot raise, the process exits without
            saving. None waits forever.

    Attributes:
        received: The first stop signal, or None.
        is_in_env: Returns whether the main thread is running an env's code.
        on_forced_exit: Called before the process exits without saving.
        forward_signal: Called with SIGTERM or SIGINT, to forward it to the other ranks.
    """

    def __init__(self, patience: float | None) -> None:
        self.received: int | None = None
        self.is_in_env: Callable[[], bool] = lambda: True  # as envs are built before training
        self.on_forced_exit: Callable[[], None] = lambda: None
        self.forward_signal: Callable[[int], None] = lambda number: None
        self._patience = patience
        self._is_overdue = False
        self._received_at = time.monotonic()
        self._previous: dict[int, Any] = {}
        self._cleanup = contextlib.ExitStack()

    def listen(self) -> None:
        """Install the handlers, also over any that other code has installed since."""
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                self._previous.setdefault(number, signal.signal(number, self._handle))
            unblock_signals(stop_signals())

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
            if number == signal.SIGINT and os.isatty(2) and not int(os.getenv("LOCAL_RANK", 0)):
                os.write(2, b"\nStopping after this rollout, to save the run.\n")
        elif (
            number == signal.SIGINT
            and time.monotonic() - self._received_at > _SECONDS_BEFORE_SECOND_INTERRUPT
        ):
            raise KeyboardInterrupt
        if self._is_overdue and self.is_in_env():
            self._is_overdue = False
            raise StopTimeout

    @contextlib.contextmanager
    def _watchdog(self) -> Iterator[None]:
        # Python's handlers wait for a call into C to return, but the socket is written at once.
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        reader.setblocking(True)  # whatever default timeout an env has set
        previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        finished = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(reader, finished), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            finished.set()
            with contextlib.suppress(BlockingIOError):
                writer.send(b"\0")
            watcher.join()
            reader.close()
            writer.close()

    def _watch(self, reader: socket.socket, finished: threading.Event) -> None:
        number = 0
        while number not in (signal.SIGINT, signal.SIGTERM):
            (number,) = reader.recv(1)
            if finished.is_set():
                return
        self.forward_signal(number)
        wait = self._patience
        while not finished.wait(wait):
            wait = 0.1
            if self.is_in_env():
                self._is_overdue = True
                signal_main_thread(signal.SIGTERM)
                if not finished.wait(_SECONDS_TO_UNWIND) and self.is_in_env():
                    os.write(2, b"error: stuck since the signal; stopping without saving\n")
                    self.on_forced_exit()
                    exit_at_once(128 + number)

    def _restore_handlers(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._cleanup.callback(self._restore_handlers)
            self._cleanup.enter_context(self._watchdog())
            _listening.append(self)
            self._cleanup.callback(_listening.remove, self)
            self.listen()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()


def _stop_listening() -> None:
    """Restore the handlers in a process that an env forks, so that SIGTERM ends it."""
    while _listening:
        signal.set_wakeup_fd(-1)
        signals = _listening.pop()
        signals._restore_handlers()
        for number in slurm.requeue_signals():  # which SLURM sends to the whole job
            signal.signal(number, signal.SIG_IGN)


after_fork(_stop_listening)
