"""Seeing which Python runs during a recording, and what it reads.

A replay runs none of that Python. So a recording is stopped before any user's code starts, unless
its class says `capturable = True`, and a replay is good only while what the code read is unchanged.
"""

import dataclasses
import gc
import inspect
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, cast

from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_rl.fastpath import rules
from lightning_rl.fastpath.guard import Guard, Namespace, is_same, snapshot
from lightning_rl.fastpath.tape import CannotCapture
from lightning_rl.nn.internals import MODULE_PARTS

_ABSENT = object()


@contextmanager
def collection_off() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Watch:
    """A profile hook, which sees every frame: overrides, hooks and patched functions included."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.refusal: str | None = None
        self._names: set[str] = set()
        self._before: dict[int, tuple[Namespace, Namespace]] = {}
        self._read: set[int] = set()  # the namespaces of the code that ran
        self._owners: dict[int, Any] = {}
        self._classes: set[type] = set()  # of those that ran the package's or a user's methods
        self._transient: list[Any] = []
        self._watched: set[FrameType] = set()
        self._opted_in: set[FrameType] = set()
        self._ignored: FrameType | None = None
        handlers = map(signal.getsignal, signal.valid_signals())
        self._signal_handlers = {getattr(handler, "__code__", None) for handler in handlers}
        for module in (x for root in roots if isinstance(root, nn.Module) for x in root.modules()):
            self._remember(vars(module), vars(module))

    @contextmanager
    def watching(self) -> Iterator[None]:
        previous: Any = sys.getprofile()
        with collection_off():  # or anybody's finalisers could run
            gc.collect(0)
            sys.setprofile(self._see)
            try:
                yield
            finally:
                sys.setprofile(previous if callable(previous) else None)
                if hasattr(previous, "enable"):  # cProfile's
                    previous.enable()

    def _see(self, frame: FrameType, event: str, arg: Any) -> None:
        if self._ignored is not None:
            if event == "return" and frame is self._ignored:
                self._ignored = None
        elif event == "call":
            self._enter(frame, frame.f_code, frame.f_globals.get("__name__") or "")
        elif event == "c_call" and frame in self._watched:
            self._refuse(frame, rules.about_builtin_call(arg))

    def _enter(self, frame: FrameType, code: CodeType, module: str) -> None:
        caller = frame.f_back
        if "importlib._bootstrap" in code.co_filename or code in self._signal_handlers:
            self._ignored = frame
        elif rules.is_library(module):
            if caller in self._watched and caller is not None:
                self._refuse(caller, rules.about_library_call(frame, module, caller))
            if code.co_name == "forward":
                self._note(frame, code)
        elif not module.startswith(f"{rules.PACKAGE}.fastpath"):
            if module.partition(".")[0] != rules.PACKAGE:
                if not (caller in self._opted_in or rules.has_opted_in(frame)):
                    self._refuse(frame, "is not marked capturable")
                self._opted_in.add(frame)
            self._refuse(frame, rules.about_code(code))
            self._watched.add(frame)
            self._note(frame, code)
            self._classes.add(type(frame.f_locals.get("self")))
            self._remember(frame.f_globals, code.co_names)
            self._read.add(id(frame.f_globals))

    def _refuse(self, frame: FrameType, objection: str | None) -> None:
        if objection:
            self.refusal = f"{frame.f_code.co_qualname} {objection}"
            raise CannotCapture(self.refusal)

    def _note(self, frame: FrameType, code: CodeType) -> None:
        self._names.update(code.co_names, [code.co_name])
        if "getattr" in code.co_names:
            self._names.update(x for x in code.co_consts if isinstance(x, str))
        owner = frame.f_locals.get("self")
        if code.co_name == "__init__":
            self._transient.append(owner)
        elif _has_attributes(owner) and not any(owner is x for x in self._transient):
            self._owners[id(owner)] = owner
            self._remember(vars(owner), [*vars(owner), *code.co_names])
            self._read.add(id(vars(owner)))

    def _remember(self, namespace: Namespace, names: Iterable[str]) -> None:
        _, before = self._before.setdefault(id(namespace), (namespace, {}))
        for name in names:
            if name not in before:
                before[name] = namespace.get(name, _ABSENT), snapshot(namespace.get(name))

    def undo(self) -> list[str]:
        """Put back the attributes and globals that the recorded code changed, and name them."""
        changed = []
        for namespace, before in self._before.values():
            for name, (value, contents) in before.items():
                if is_same(namespace.get(name), contents):
                    continue
                changed.append(name)
                namespace[name] = value
                if value is _ABSENT:
                    del namespace[name]
                elif isinstance(value, list):
                    value[:] = contents
                elif isinstance(value, dict | set):
                    value.clear()
                    value.update(contents)
        return changed

    def guard(self, parameters: Iterable[Tensor], optimizers: Iterable[Optimizer]) -> Guard:
        entries: list[tuple[Namespace, str]] = []
        for namespace, _ in map(self._before.__getitem__, self._read):
            entries += [(namespace, name) for name in MODULE_PARTS if namespace.get(name)]
            for name in self._names.intersection(namespace).difference(MODULE_PARTS):
                value: Any = namespace[name]
                if not (inspect.ismodule(value) or inspect.isclass(value)):
                    entries.append((namespace, name))
                if dataclasses.is_dataclass(type(value)) and hasattr(value, "__dict__"):
                    fields = cast(Namespace, vars(value))
                    entries += [(fields, key) for key in self._names.intersection(fields)]
        attributes = [
            (cls, name) for cls in self._classes for name in self._names & _own_names(cls)
        ]
        instances = [vars(owner) for owner in self._owners.values()]
        modules = [x for x in self._owners.values() if isinstance(x, nn.Module)]
        buffers = [x for module in modules for x in module.buffers(recurse=False)]
        return Guard(entries, attributes, instances, [*parameters, *buffers], list(optimizers))


def _has_attributes(owner: Any) -> bool:
    """Tensors and batches come and go; what holds settings and layers is there before a call."""
    is_data = isinstance(owner, Tensor | type) or dataclasses.is_dataclass(owner)
    return hasattr(owner, "__dict__") and not is_data


def _own_names(cls: type) -> set[str]:
    """What a class has besides that which libraries define."""
    own = (x for x in cls.__mro__ if not rules.is_library(x.__module__))
    return {name for x in own for name in vars(x)}
