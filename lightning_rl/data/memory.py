"""Refusing an allocation that would get the process killed."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import psutil
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from lightning_rl.errors import SettingError

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_COPIES_IN_TRAINING = 4  # of a parameter: itself, its gradient, and Adam's two moments
_OUT_OF_MEMORY = ("can't allocate memory", "not enough memory", "overflow")  # in torch's messages

_ranks_here = ContextVar("ranks on this machine", default=1)


@contextlib.contextmanager
def ranks_on_this_machine(ranks: int) -> Iterator[None]:
    """In this block, whatever is checked will be allocated by `ranks` processes on this machine."""
    token = _ranks_here.set(ranks)
    try:
        yield
    finally:
        _ranks_here.reset(token)


class MemoryNeed(NamedTuple):
    """`size` bytes a rank for `what`, and the config `key` that shrinks it."""

    key: str
    what: str
    size: int


def check_all_fit_in_memory(needs: Iterable[MemoryNeed]) -> None:
    """Refuse allocations that do not fit side by side, naming the largest."""
    *others, largest = sorted(needs, key=lambda need: need.size)
    check_fits_in_memory(*largest)
    total = largest.size + sum(need.size for need in others)
    check_fits_in_memory(largest.key, f"{largest.what}, with the rest of the run,", total)


def check_fits_in_memory(key: str, what: str, size: int) -> None:
    """Refuse `size` bytes a rank for `what`, naming the config `key` that shrinks it."""
    ranks, limit = _ranks_here.get(), memory_limit()
    if size * ranks > limit:
        over = f" over {ranks} ranks" if ranks > 1 else ""
        raise SettingError(
            key,
            f"{what} needs {size * ranks / 1e9:,.1f} GB{over}, and this machine has "
            f"{limit / 1e9:,.1f} GB; lower {key}",
        )


def memory_limit() -> int:
    """The machine's memory, or less if a container or a scheduler has set a limit."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # no such group, or one with no limit
            limits.append(int(file.read_bytes()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """The memory limits of this process's cgroup and its parents, in cgroup v2 and v1."""
    with contextlib.suppress(OSError):
        for line in _OWN_CGROUPS.read_text(encoding="utf-8").splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                if not controllers:
                    yield _CGROUPS / level / "memory.max"
                elif "memory" in controllers.split(","):
                    yield _CGROUPS / "memory" / level / "memory.limit_in_bytes"


@contextlib.contextmanager
def parameters_must_fit(key: str) -> Iterator[None]:
    """Refuse networks too large to train as they are made, before their weights are filled in."""
    total = 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal total
        if not nn.parameter.is_lazy(parameter):
            total += parameter.nbytes
            check_fits_in_memory(key, "training the networks", _COPIES_IN_TRAINING * total)

    with register_module_parameter_registration_hook(count):
        try:
            yield
        except (RuntimeError, TypeError) as error:
            if not any(x in str(error).lower() for x in _OUT_OF_MEMORY):
                raise
            raise SettingError(key, f"the networks do not fit in memory; lower {key}") from None
