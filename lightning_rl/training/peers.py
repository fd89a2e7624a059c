"""Agreeing with the processes that a launcher started, before and after they train together.

A process that refused its input and left would keep the others waiting for half an hour.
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
from lightning_rl.training.cluster import (
    OWN_RANK,
    OwnLaunch,
    WrongLayout,
    external_launcher,
    restored_environment,
)

_SECONDS_TO_MEET = 600.0  # imports from a shared disk can take minutes
_SECONDS_FOR_BAD_NEWS = 20.0

# A launcher's port is the same for every `fit` of a script, so its store is opened once, and each
# use takes keys of its own. A second process group that found the first one's keys would hang.
_stores: dict[tuple[str, int], tuple[Any, Iterator[int]]] = {}


class Peers:
    """This process, as number `index` of the `size` that were started from outside."""

    def __init__(self, cluster: ClusterEnvironment, index: int, size: int) -> None:
        self._cluster, self._index, self._size = cluster, index, size
        self._stores = _stores if size > 1 else {}

    @classmethod
    def of(cls, cluster: ClusterEnvironment, nodes: int) -> Self:
        if not isinstance(cluster, OwnLaunch):
            return cls(cluster, cluster.global_rank(), cluster.world_size())
        return cls(cluster, cluster.node_rank(), 1 if cluster.local_rank() else nodes)

    def fresh_store(self, seconds: float = _SECONDS_TO_MEET) -> tuple[Any, str]:
        """An empty key-value store and its name, shared if each peer asks in the same order.

        A rank that `fit` started is given the name, and joins the store of its parent.
        """
        place = address, port = self._cluster.main_address, self._cluster.main_port
        timeout = timedelta(seconds=seconds)
        if name := os.environ.get(OWN_RANK):
            return dist.PrefixStore(name, dist.TCPStore(address, port, timeout=timeout)), name
        if place not in self._stores:
            os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(port))
            meeting = dist.rendezvous("env://", self._index, self._size, timeout=timeout)
            self._stores[place] = next(meeting)[0], itertools.count()
        store, uses = self._stores[place]
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
        name = f"lightning_rl/{restarts}/{next(uses) if self._size > 1 else uuid.uuid4().hex}"
        return dist.PrefixStore(name, store), name

    @contextlib.contextmanager
    def agreeing(self) -> Iterator[dict[str, str]]:
        """If this block fails in one peer, it fails in all. So it does if their facts differ."""
        facts: dict[str, str] = {}
        try:
            yield facts
        except (Exception, SystemExit) as error:
            self.tell_of(error)
            raise
        reports = self._exchange({"facts": facts}, _SECONDS_TO_MEET)
        for index, report in enumerate(reports):
            if "error" in report:
                kind = InputError if report["is_refusal"] else RunError
                raise kind(f"process {index} of {self._size}: {report['error']}")
        names = dict.fromkeys(name for report in reports for name in report["facts"])
        for name, (index, report) in itertools.product(names, enumerate(reports)):
            if (theirs := report["facts"].get(name)) != (first := reports[0]["facts"].get(name)):
                raise InputError(
                    f"every rank must be given the same {name}, but process 0 has {first} and "
                    f"process {index} has {theirs}"
                )

    def tell_of(self, error: BaseException) -> None:
        is_refusal = isinstance(error, InputError)
        report = {"error": str(error) if is_refusal else repr(error), "is_refusal": is_refusal}
        with contextlib.suppress(RunError):
            self._exchange(report, _SECONDS_FOR_BAD_NEWS)

    def _exchange(self, report: Mapping[str, Any], seconds: float) -> list[Any]:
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
            raise RunError(f"the {self._size} processes did not meet at {where}: {cause}") from None
        return reports


@contextlib.contextmanager
def failure_shared() -> Iterator[None]:
    """Report a failure to the other processes, which wait at their first `Peers.agreeing`."""
    try:
        yield
    except WrongLayout:
        raise  # each process finds this for itself, and they may have no way to meet
    except (Exception, SystemExit) as error:
        with restored_environment():
            if cluster := external_launcher():
                Peers.of(cluster, 1).tell_of(error)
        raise
