"""Share failures and settings among the processes that a launcher started, outside training.

A process that exited on bad input would otherwise leave the others waiting until their timeout.
"""

import contextlib
import itertools
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any, Self

import torch.distributed as dist
from pytorch_lightning.plugins.environments import ClusterEnvironment

from lightning_rl.errors import InputError, RunError
from lightning_rl.system import WINDOWS
from lightning_rl.training.cluster import (
    OWN_RANK,
    ProcessLayoutError,
    SelfLaunchedEnvironment,
    external_launcher,
    restored_environment,
)

_RENDEZVOUS_SECONDS = 600.0  # imports from a shared disk can take minutes
_FAILURE_REPORT_SECONDS = 20.0

# A launcher's port is the same for every `fit` of a script, so its store is opened once, and each
# use takes keys of its own. A second process group that found the first one's keys would hang.
_stores: dict[tuple[str, int], tuple[dist.Store, Iterator[int]]] = {}


class Peers:
    """This process, as number `index` of the `size` that were started from outside."""

    def __init__(self, cluster: ClusterEnvironment, index: int, size: int, seconds: float) -> None:
        self._cluster, self._index, self._size, self._seconds = cluster, index, size, seconds
        self._stores = _stores if size > 1 else {}

    @classmethod
    def of(cls, cluster: ClusterEnvironment, nodes: int, timeout: float | None = None) -> Self:
        seconds = timeout or _RENDEZVOUS_SECONDS
        if not isinstance(cluster, SelfLaunchedEnvironment):
            return cls(cluster, cluster.global_rank(), cluster.world_size(), seconds)
        return cls(cluster, cluster.node_rank(), 1 if cluster.local_rank() else nodes, seconds)

    def fresh_store(self, seconds: float | None = None) -> tuple[dist.Store, str]:
        """Return an empty key-value store and its name. Every peer must call this equally often.

        A rank that `fit` started is given the name, and joins the store of its parent.
        """
        place = address, port = self._cluster.main_address, self._cluster.main_port
        timeout = timedelta(seconds=seconds or self._seconds)
        name = os.environ.get(OWN_RANK)
        if name:
            # torch for Windows is built without libuv.
            parents = dist.TCPStore(address, port, timeout=timeout, use_libuv=not WINDOWS)
            return dist.PrefixStore(name, parents), name
        if place not in self._stores:
            os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(port))
            rendezvous = dist.rendezvous("env://", self._index, self._size, timeout=timeout)
            self._stores[place] = next(rendezvous)[0], itertools.count()
        store, uses = self._stores[place]
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
        name = f"lightning_rl/{restarts}/{next(uses) if self._size > 1 else uuid.uuid4().hex}"
        return dist.PrefixStore(name, store), name

    @contextlib.contextmanager
    def synchronized(self) -> Iterator[dict[str, str]]:
        """Raise in every process if the block raises in one.

        Yields:
            A dict to fill with values that must be equal in all processes. If they differ,
            every process raises `InputError`.
        """
        facts: dict[str, str] = {}
        try:
            yield facts
        except (Exception, SystemExit) as error:
            self.report_failure(error)
            raise
        reports = self._all_gather({"facts": facts}, self._seconds)
        for index, report in enumerate(reports):
            if "error" in report:
                kind = InputError if report["is_input_error"] else RunError
                raise kind(f"process {index} of {self._size}: {report['error']}")
        names = dict.fromkeys(name for report in reports for name in report["facts"])
        for name, (index, report) in itertools.product(names, enumerate(reports)):
            first, theirs = reports[0]["facts"].get(name), report["facts"].get(name)
            if theirs != first:
                raise InputError(
                    f"every rank must be given the same {name}, but process 0 has {first} and "
                    f"process {index} has {theirs}"
                )

    def report_failure(self, error: BaseException) -> None:
        """Send an error to the other processes, if they can be reached soon."""
        is_input_error = isinstance(error, InputError)
        report = {
            "error": str(error) if is_input_error else repr(error),
            "is_input_error": is_input_error,
        }
        with contextlib.suppress(RunError):
            self._all_gather(report, _FAILURE_REPORT_SECONDS)

    def _all_gather(self, report: Mapping[str, Any], seconds: float) -> list[Any]:
        if self._size == 1:
            return [report]
        keys, timeout = [str(index) for index in range(self._size)], timedelta(seconds=seconds)
        try:
            store, _ = self.fresh_store(seconds)
            store.set(keys[self._index], json.dumps(report))
            store.wait(keys, timeout)
            reports = [json.loads(store.get(key)) for key in keys]
            store.set(f"read {self._index}", "")
            if self._index == 0:  # which holds the store, and may be about to exit
                store.wait([f"read {key}" for key in keys], timeout)
        except dist.DistError as error:
            where = f"{self._cluster.main_address}:{self._cluster.main_port}"
            cause = str(error).partition("\n")[0]
            raise RunError(
                f"the {self._size} processes could not connect at {where}: {cause}"
            ) from None
        return reports


@contextlib.contextmanager
def report_failure_to_peers() -> Iterator[None]:
    """Report a failure to the other processes, which wait at their first `Peers.synchronized`."""
    try:
        yield
    except ProcessLayoutError:
        raise  # each process finds this for itself, and they may be unable to connect
    except (Exception, SystemExit) as error:
        with restored_environment():
            cluster = external_launcher()
            if cluster is not None:
                Peers.of(cluster, 1).report_failure(error)
        raise
