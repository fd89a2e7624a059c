"""One run at a time in a process, since its threads share the global random generators."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_rl.errors import InputError
from lightning_rl.system import after_fork

_fitting = threading.RLock()  # a run's own callbacks may evaluate, or start another run


@contextmanager
def only_fit() -> Iterator[None]:
    """Refuse to enter this block while another thread is in it."""
    lock = _fitting
    if not lock.acquire(timeout=0.02):  # `check_no_other_fit` holds it briefly
        raise InputError(
            "another thread is training, and threads share torch's and NumPy's random generators, "
            "so each would change the other's results; use processes, as `sweep --jobs` or a "
            "ProcessPoolExecutor does, and leave Optuna's n_jobs at 1"
        )
    try:
        yield
    finally:
        lock.release()


def check_no_other_fit() -> None:
    """Raise `InputError` if another thread is training."""
    with only_fit():
        pass


def _forget_parents_run() -> None:
    global _fitting
    _fitting = threading.RLock()


after_fork(_forget_parents_run)
