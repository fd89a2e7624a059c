"""Turning SIGTERM and Ctrl-C into a request to stop at the next safe point."""

import os
import signal
import threading
import time
from types import FrameType
from typing import Any, Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Launchers forward signals, so a repeat that comes sooner than this is not the user insisting.
_SECONDS_BEFORE_INSISTING = 3.0


class StopSignals:
    """While entered, notes the first stop signal in `received`. A later Ctrl-C aborts at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._since = time.monotonic()
        self._previous: dict[int, Any] = {}

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                self._previous.setdefault(number, signal.signal(number, self._note))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._since = number, time.monotonic()
            if number == signal.SIGINT and os.isatty(2) and not int(os.getenv("LOCAL_RANK", 0)):
                os.write(2, b"\nStopping after this rollout, to save the run.\n")
        elif number == signal.SIGINT and time.monotonic() - self._since > _SECONDS_BEFORE_INSISTING:
            raise KeyboardInterrupt

    def __enter__(self) -> Self:
        self.listen()
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
