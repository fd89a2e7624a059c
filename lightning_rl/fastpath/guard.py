"""Tracking which Python code runs during a recording, and what it reads.

A replay runs none of that code. So a recording stops before any user's code whose class does not
set `capturable = True`, and a replay is valid only while what the code read is unchanged.
"""

import dataclasses
import gc
import inspect
import operator
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, cast

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from lightning_rl.fastpath import rules
from lightning_rl.fastpath.tape import CannotCapture
from lightning_rl.nn.internals import MODULE_PARTS

Namespace = dict[str, Any]
_requires_grad = operator.attrgetter("requires_grad")
_ABSENT = object()


class Guard:
    """Detects changes to recorded attributes and globals, and to the addresses of weights.

    It runs on every call, so it reads each kind of value with a single `map`.
    """

    def __init__(
        self,
        entries: list[tuple[Namespace, str]],
        attributes: list[tuple[type, str]],
        instances: list[Namespace],
        tensors: list[Tensor],
        optimizers: list[Optimizer],
    ) -> None:
        self._entries = [x for x, _ in entries], [name for _, name in entries]
        self._attributes = [x for x, _ in attributes], [name for _, name in attributes]
        self._instances, self._tensors, self._optimizers = instances, tensors, optimizers
        self._recorded = [snapshot(value) for value in self._current()]

    def _current(self) -> list[Any]:
        return [
            *map(dict.get, *self._entries),
            *map(getattr, *self._attributes),
            sum(map(len, self._instances)),  # a new attribute may hide one of the class's
            RemovableHandle.next_id,  # counts every hook ever put on a module or a tensor
            [*map(Tensor.data_ptr, self._tensors), *map(_requires_grad, self._tensors)],
            [len(group["params"]) for x in self._optimizers for group in x.param_groups],
        ]

    def is_valid(self) -> bool:
        return is_same(self._current(), self._recorded)

    def what_changed(self) -> str:
        others = "attributes", "hooks", "parameters", "param_groups"
        names = [*self._entries[1], *self._attributes[1], *others]
        values = zip(names, self._current(), self._recorded, strict=True)
        return next((name for name, now, then in values if not is_same(now, then)), "its state")


def snapshot(value: Any) -> Any:
    kind = next((kind for kind in (dict, list, set) if isinstance(value, kind)), None)
    return kind(value) if kind else value


def is_same(now: Any, then: Any) -> bool:
    try:
        return [now] == [then]  # a list compares by identity first, as tensors need
    except (RuntimeError, ValueError):
        return False


@contextmanager
def gc_disabled() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Watcher:
    """A profile hook that sees every frame, including overrides, hooks and patched functions."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.eager_reason: str | None = None
        self._names: set[str] = set()
        self._before: dict[int, tuple[Namespace, Namespace]] = {}
        self._read: set[int] = set()  # the namespaces of the code that ran
        self._owners: dict[int, Any] = {}
        self._classes: set[type] = set()  # of the objects whose methods ran, libraries' aside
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
        with gc_disabled():  # or unrelated finalisers could run
            gc.collect(0)
            sys.setprofile(self._on_event)
            try:
                yield
            finally:
                sys.setprofile(previous if callable(previous) else None)
                if hasattr(previous, "enable"):  # cProfile's
                    previous.enable()

    def _on_event(self, frame: FrameType, event: str, arg: Any) -> None:
        if self._ignored is not None:
            if event == "return" and frame is self._ignored:
                self._ignored = None
        elif event == "call":
            self._enter(frame, frame.f_code, frame.f_globals.get("__name__") or "")
        elif event == "c_call" and frame in self._watched:
            self._stop_for(frame, rules.builtin_call_problem(arg))

    def _enter(self, frame: FrameType, code: CodeType, module: str) -> None:
        caller = frame.f_back
        if "importlib._bootstrap" in code.co_filename or code in self._signal_handlers:
            self._ignored = frame
        elif rules.is_library(module):
            if caller in self._watched and caller is not None:
                self._stop_for(caller, rules.library_call_problem(frame, module, caller))
            if code.co_name == "forward":
                self._note_reads(frame, code)
        elif not module.startswith(f"{rules.PACKAGE}.fastpath"):
            if module.partition(".")[0] != rules.PACKAGE:
                if not (caller in self._opted_in or rules.has_opted_in(frame)):
                    self._stop_for(frame, "is not marked capturable")
                self._opted_in.add(frame)
            self._stop_for(frame, rules.code_problem(code))
            self._watched.add(frame)
            self._note_reads(frame, code)
            self._classes.add(type(frame.f_locals.get("self")))
            self._remember(frame.f_globals, code.co_names)
            self._read.add(id(frame.f_globals))

    def _stop_for(self, frame: FrameType, reason: str | None) -> None:
        if reason:
            self.eager_reason = f"{frame.f_code.co_qualname} {reason}"
            raise CannotCapture(self.eager_reason)

    def _note_reads(self, frame: FrameType, code: CodeType) -> None:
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
        """Restore and name the attributes and globals that the recorded code changed."""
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
    """Whether `owner` holds settings or layers, rather than being a tensor or a batch."""
    is_data = isinstance(owner, Tensor | type) or dataclasses.is_dataclass(owner)
    return hasattr(owner, "__dict__") and not is_data


def _own_names(cls: type) -> set[str]:
    """Return the attributes of a class, except those that it inherits from libraries."""
    own = (x for x in cls.__mro__ if not rules.is_library(x.__module__))
    return {name for x in own for name in vars(x)}
