"""Real processes that start in milliseconds, forked from a server that has done the imports."""

import multiprocessing
import os
import socket
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

import cloudpickle
import psutil
from torch.distributed import TCPStore

from lightning_rl.system import WINDOWS

# A process has one fork server, so the sweeps that tests run take their workers from this one.
_context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_context.set_forkserver_preload(["tests.support.preloading"])
PATIENCE = 300


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def survivors(processes, seconds=30):
    """Those that still run after a wait. One that has ended and awaits its reaping does not."""

    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + seconds
    while (left := list(filter(runs, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return left


class Child:
    """`function()` running in a new process, in the current folder."""

    def __init__(self, function, variables=None):
        self._pipe, far_end = _context.Pipe(duplex=False)
        environment = os.environ | (variables or {})
        job = (cloudpickle.dumps(function), environment, Path.cwd(), far_end)
        self.process = _context.Process(target=_serve, args=job)
        self.process.start()
        far_end.close()

    def result(self):
        try:
            assert self._pipe.poll(PATIENCE), "the process hangs"
            value, failure = cloudpickle.loads(self._pipe.recv_bytes())
            assert failure is None, failure
            return value
        finally:
            self.stop()

    def stop(self):
        self.process.kill()
        self.process.join()


def _serve(pickled, environment, folder, pipe):
    os.environ.update(environment)
    os.chdir(folder)
    multiprocessing.set_start_method(None, force=True)  # the platform's, as in a user's process
    try:
        reply = cloudpickle.loads(pickled)(), None
    except BaseException:
        reply = None, traceback.format_exc()
    sys.stderr.flush()
    pipe.send_bytes(cloudpickle.dumps(reply))


def on_two_ranks(function):
    """Each rank's `function()`, in two processes set up as torchrun would; fit with devices=2."""
    # As torchrun's agent does, this process hosts the store, so no rank has to wait and try again.
    # On Windows, torch cannot join such a store, since it asks for libuv and is built without it.
    store = None if WINDOWS else TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    port = free_port() if WINDOWS else store.port
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GROUP_RANK": "0"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "test"}
    shared |= {"TORCHELASTIC_USE_AGENT_STORE": str(not WINDOWS), "TORCHELASTIC_RESTART_COUNT": "0"}
    ranks = [Child(function, shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        return [rank.result() for rank in ranks]
    finally:
        for rank in ranks:
            rank.stop()
