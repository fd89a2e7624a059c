"""`env.step_timeout`: interrupting a step or a reset that hangs."""

import signal
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import gymnasium as gym

from lightning_rl.errors import RunError, SettingError


class _Overdue(BaseException):
    """Not an `Exception`, which an env that retries for ever would catch."""


def overdue(what: str, seconds: float) -> RunError:
    return RunError(f"{what} took longer than env.step_timeout={seconds:g} seconds")


def call_within(
    seconds: float | None, name: str, method: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Call a method of the env `name`. Native code is interrupted only if it heeds signals."""
    if seconds is None:
        return method(*args, **kwargs)
    if threading.current_thread() is not threading.main_thread():
        raise SettingError("env.step_timeout", "env.step_timeout works only in the main thread")
    handler = signal.signal(signal.SIGALRM, _interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return method(*args, **kwargs)
    except _Overdue:
        raise overdue(f"{name}: {method.__name__}()", seconds) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


def _interrupt(number: int, frame: Any) -> NoReturn:
    raise _Overdue


class StepTimeout(gym.Wrapper):
    def __init__(self, env: gym.Env, seconds: float, name: str) -> None:
        super().__init__(env)
        self._limit = seconds, name

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        return call_within(*self._limit, self.env.reset, **kwargs)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return call_within(*self._limit, self.env.step, action)
