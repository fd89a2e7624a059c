"""Starting the other ranks on this machine, and seeing that none outlives the run.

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
from typing import Any

from pytorch_lightning.plugins.environments import ClusterEnvironment

from lightning_rl.core.env_guard import OtherRankFailed
from lightning_rl.errors import RunError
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
    job: Any,
    on_abort: Callable[[], None],
) -> Iterator[Callable[[int], None]]:
    """Run `python -m module` as local ranks 1 to `count`; each gets `job` from `receive_job`.

    If one dies while this process is stuck waiting for it, `on_abort` runs and this process exits.
    Gives a function that sends the ranks a signal.
    """
    shared = {
        OWN_RANK: store_name,
        "MASTER_ADDR": cluster.main_address,
        "MASTER_PORT": str(cluster.main_port),
        "PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path),
    }
    # A rank inherits the blocked signals, so Ctrl-C waits until it is able to save.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals())
    ranks = [_start(module, shared | {"LOCAL_RANK": str(i + 1)}, job) for i in range(count)]
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    over = threading.Event()
    threading.Thread(target=_watch, args=(ranks, over, on_abort), daemon=True).start()

    def send_signal(number: int) -> None:
        for rank in ranks:
            rank.send_signal(number)

    try:
        yield send_signal
        _wait(ranks, _SECONDS_TO_EXIT)
        if failure := _failure(ranks):  # after its last exchange with this one
            raise RunError(failure)
    except OtherRankFailed:
        _wait(ranks, _SECONDS_TO_FAIL / 2)  # for it to say why
        raise
    except RuntimeError as error:
        if not isinstance(error, RunError):  # perhaps only the broken connection to another rank
            _wait(ranks, 2.0)
            if failure := _failure(ranks):
                raise RunError(failure) from None
        raise
    finally:
        over.set()
        _kill(ranks)


def receive_job() -> Any:
    """In a rank that `other_ranks` started: its job. The rank ends if rank 0 does."""
    job = json.loads(sys.stdin.readline())

    def follow_parent() -> None:
        os.read(0, 1)  # returns when the pipe closes
        exit_at_once(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    return job


def _start(module: str, variables: dict[str, str], job: Any) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", module]
    rank = subprocess.Popen(
        command, env=os.environ | variables, stdin=subprocess.PIPE, stdout=2, text=True
    )
    print(json.dumps(job), file=rank.stdin, flush=True)
    return rank


def _failure(ranks: list[subprocess.Popen[str]]) -> str | None:
    for number, rank in enumerate(ranks, 1):
        if status := rank.poll():
            if status < 0:
                return f"local rank {number} was killed by {signal.Signals(-status).name}"
            return f"local rank {number} failed with the error above"
    return None


def _watch(
    ranks: list[subprocess.Popen[str]], over: threading.Event, on_abort: Callable[[], None]
) -> None:
    while not over.wait(0.5):
        if (failure := _failure(ranks)) and not over.wait(_SECONDS_TO_FAIL):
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
        rank.communicate()
