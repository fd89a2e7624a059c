"""Start the other ranks on this machine, and make sure that none outlives the run.

Lightning's own launcher runs the parent's command line again, which under pytest or in a notebook
is not the training run. It also answers a rank's failure by killing rank 0 before it can clean up.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytorch_lightning.plugins.environments import ClusterEnvironment

from lightning_rl.core.training_envs import OtherRankFailed
from lightning_rl.errors import RunError
from lightning_rl.system import signal_main_thread, signals_blocked
from lightning_rl.training.cluster import OWN_RANK
from lightning_rl.training.signals import exit_at_once, stop_signals

_SECONDS_TO_FAIL = 10.0  # for a rank to notice by itself that another has gone
_SECONDS_TO_EXIT = 30.0


@contextlib.contextmanager
def other_ranks(
    count: int,
    cluster: ClusterEnvironment,
    store_name: str,
    module: str,
    job: dict[str, Any],
    on_abort: Callable[[], None],
) -> Iterator[Callable[[int], None]]:
    """Run local ranks 1 to `count` as child processes during the block.

    Args:
        count: The number of ranks to start.
        cluster: Gives the address at which the ranks connect.
        store_name: The name of the key-value store that they join.
        module: What each runs, as `python -m module`.
        job: JSON data, which each rank gets from `receive_job`.
        on_abort: Called before this process exits, if a rank dies while this one is blocked
            waiting for it.

    Yields:
        A function that sends a signal to all the ranks.

    Raises:
        RunError: If a rank failed.
    """
    shared = {
        OWN_RANK: store_name,
        "MASTER_ADDR": cluster.main_address,
        "MASTER_PORT": str(cluster.main_port),
        "PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path),
    }
    # A rank inherits the blocked signals, so Ctrl-C waits until it is able to save.
    with signals_blocked(stop_signals()):
        ranks = [_start(module, shared | {"LOCAL_RANK": str(i + 1)}, job) for i in range(count)]
    finished = threading.Event()
    threading.Thread(target=_watch, args=(ranks, finished, on_abort), daemon=True).start()

    def send_signal(number: int) -> None:
        for rank in ranks:  # by its pipe, as a signal from outside would kill it on Windows
            with contextlib.suppress(OSError, ValueError):  # it has ended
                _send(rank, number)

    try:
        yield send_signal
        _wait(ranks, _SECONDS_TO_EXIT)
        _raise_if_failed(ranks)  # after its last exchange with this one
    except OtherRankFailed:
        _wait(ranks, _SECONDS_TO_FAIL / 2)  # so that it can print its error
        raise
    except RuntimeError as error:
        if not isinstance(error, RunError):  # perhaps only the broken connection to another rank
            _wait(ranks, 2.0)
            _raise_if_failed(ranks)
        raise
    finally:
        finished.set()
        _kill(ranks)


def receive_job() -> dict[str, Any]:
    """Return the job of a rank that `other_ranks` started, and exit when rank 0 does."""
    # On Windows, a thread that waits on standard input blocks the loading of libraries.
    pipe = os.fdopen(os.dup(0), "rb", buffering=0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    job = json.loads(pipe.readline())

    def follow_parent() -> None:
        for line in pipe:
            signal_main_thread(json.loads(line))
        exit_at_once(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    return job


def _start(module: str, variables: dict[str, str], job: dict[str, Any]) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", module]
    rank = subprocess.Popen(
        command, env=os.environ | variables, stdin=subprocess.PIPE, stdout=2, text=True
    )
    _send(rank, job)
    return rank


def _send(rank: subprocess.Popen[str], message: object) -> None:
    print(json.dumps(message), file=rank.stdin, flush=True)


def _failure(ranks: list[subprocess.Popen[str]]) -> str | None:
    for number, rank in enumerate(ranks, 1):
        status = rank.poll()
        if status and status < 0:
            return f"local rank {number} was killed by {signal.Signals(-status).name}"
        if status:
            return f"local rank {number} failed with the error above"
    return None


def _raise_if_failed(ranks: list[subprocess.Popen[str]]) -> None:
    failure = _failure(ranks)
    if failure:
        raise RunError(failure) from None


def _watch(
    ranks: list[subprocess.Popen[str]], finished: threading.Event, on_abort: Callable[[], None]
) -> None:
    while not finished.wait(0.5):
        failure = _failure(ranks)
        if failure and not finished.wait(_SECONDS_TO_FAIL):
            print(f"error: {failure}", file=sys.stderr, flush=True)
            _kill(ranks)
            on_abort()
            exit_at_once(1)


def _wait(ranks: list[subprocess.Popen[str]], seconds: float) -> None:
    for rank in ranks:
        with contextlib.suppress(subprocess.TimeoutExpired):
            rank.wait(seconds)


def _kill(ranks: list[subprocess.Popen[str]]) -> None:
    for rank in ranks:
        rank.kill()
        with contextlib.suppress(OSError):  # from a signal that it did not live to read
            rank.communicate()
