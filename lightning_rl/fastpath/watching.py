"""Seeing which Python runs during a recording, and what it reads.

A replay runs none of that Python. So a recording is stopped before any user's code starts, unless
its class says `capturable = True`, and a replay is good only while what the code read is unchanged.
"""

import dataclasses
import gc
import operator
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, ModuleType
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from lightning_rl.fastpath.tape import CannotCapture

_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = {
    "torch",
    "pytorch_lightning",
    "lightning_fabric",
    "typing_extensions",
    *sys.stdlib_module_names,
}
_EFFECTFUL = {"logging", "pdb", "random", "secrets"}  # harmless only where torch uses them
# Code that names one of these has effects, or sources of values, that a tape does not see.
_UNSEEN = {"breakpoint", "np", "numpy", "print", "random", "time", "tolist"}
_ABSENT = object()
_requires_grad = operator.attrgetter("requires_grad")
_MODULE_PARTS = ("_modules", "_parameters", "_buffers")

Namespace = dict[str, Any]


class Guard:
    """Tells whether anything that recorded code read from Python has changed since."""

    def __init__(
        self,
        places: list[tuple[Namespace, str]],
        parameters: list[Tensor],
        optimizers: list[Optimizer],
    ) -> None:
        self._namespaces = [namespace for namespace, _ in places]
        self._names = [name for _, name in places]
        self._parameters, self._optimizers = parameters, optimizers
        self._then = [_snapshot(value) for value in self._now()]

    def _now(self) -> list[Any]:
        return [
            *map(dict.get, self._namespaces, self._names),
            RemovableHandle.next_id,  # counts every hook ever put on a module or a tensor
            [*map(Tensor.data_ptr, self._parameters), *map(_requires_grad, self._parameters)],
            [len(group["params"]) for x in self._optimizers for group in x.param_groups],
        ]

    def holds(self) -> bool:
        return _is_same(self._now(), self._then)

    def what_changed(self) -> str:
        names = [*self._names, "hooks", "parameters", "param_groups"]
        values = zip(names, self._now(), self._then, strict=True)
        return next((name for name, now, then in values if not _is_same(now, then)), "its state")


class Watch:
    """A profile hook, which sees every frame: overrides, hooks and patched functions included."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.refusal: str | None = None
        self._names: set[str] = set()
        self._before: dict[int, tuple[Namespace, Namespace]] = {}
        self._read: set[int] = set()  # the namespaces of the code that ran
        self._methods: dict[tuple[int, str], Namespace] = {}
        self._transient: list[Any] = []
        self._opted_in: set[FrameType] = set()
        self._ignored: FrameType | None = None
        handlers = map(signal.getsignal, signal.valid_signals())
        self._signal_handlers = {getattr(handler, "__code__", None) for handler in handlers}
        for module in (x for root in roots if isinstance(root, nn.Module) for x in root.modules()):
            self._remember(vars(module), vars(module))

    @contextmanager
    def watching(self) -> Iterator[None]:
        previous: Any = sys.getprofile()
        was_collecting = gc.isenabled()
        gc.disable()  # or anybody's finalisers could run
        sys.setprofile(self._see)
        try:
            yield
        finally:
            sys.setprofile(previous if callable(previous) else None)
            if hasattr(previous, "enable"):  # cProfile's
                previous.enable()
            if was_collecting:
                gc.enable()

    def _see(self, frame: FrameType, event: str, arg: Any) -> None:
        if self._ignored is not None:
            if event == "return" and frame is self._ignored:
                self._ignored = None
        elif event == "call":
            self._enter(frame, frame.f_code, frame.f_globals.get("__name__") or "")

    def _enter(self, frame: FrameType, code: CodeType, module: str) -> None:
        top = module.partition(".")[0]
        if "importlib._bootstrap" in code.co_filename or code in self._signal_handlers:
            self._ignored = frame
        elif top in _LIBRARIES or top.startswith("namedtuple_"):
            if (
                top in _EFFECTFUL
                and (caller := frame.f_back)
                and id(caller.f_globals) in self._read
            ):
                self._refuse(f"{caller.f_code.co_qualname} uses {top}")
            if code.co_name == "__array__":
                self._refuse("a tensor is read by NumPy")
            if code.co_name == "forward":
                self._note(frame, code)
        elif not module.startswith(f"{_PACKAGE}.fastpath"):
            if top != _PACKAGE:
                self._check_opted_in(frame, code)
            if unseen := _UNSEEN.intersection(code.co_names):
                self._refuse(f"{code.co_qualname} uses {min(unseen)}")
            self._note(frame, code)
            self._remember(frame.f_globals, code.co_names)
            self._read.add(id(frame.f_globals))

    def _check_opted_in(self, frame: FrameType, code: CodeType) -> None:
        owner = frame.f_locals.get("self")
        if not (getattr(type(owner), "capturable", False) or frame.f_back in self._opted_in):
            self._refuse(f"{code.co_qualname} is not marked capturable")
        self._opted_in.add(frame)

    def _refuse(self, reason: str) -> None:
        self.refusal = reason
        raise CannotCapture(reason)

    def _note(self, frame: FrameType, code: CodeType) -> None:
        self._names.update(code.co_names)
        owner = frame.f_locals.get("self")
        if code.co_name == "__init__":
            self._transient.append(owner)
        elif hasattr(owner, "__dict__") and not any(owner is x for x in self._transient):
            self._methods[id(owner), code.co_name] = vars(owner)
            self._remember(vars(owner), [*vars(owner), *code.co_names])
            self._read.add(id(vars(owner)))

    def _remember(self, namespace: Namespace, names: Iterable[str]) -> None:
        _, before = self._before.setdefault(id(namespace), (namespace, {}))
        for name in names:
            if name not in before:
                before[name] = namespace.get(name, _ABSENT), _snapshot(namespace.get(name))

    def undo(self) -> list[str]:
        """Put back the attributes and globals that the recorded code changed, and name them."""
        changed = []
        for namespace, before in self._before.values():
            for name, (value, contents) in before.items():
                if _is_same(namespace.get(name), contents):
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
        places = [(namespace, name) for (_, name), namespace in self._methods.items()]
        for namespace, before in map(self._before.__getitem__, self._read):
            for name, (value, _) in before.items():
                is_read = name in self._names and name in namespace
                if (name in _MODULE_PARTS and namespace.get(name)) or (
                    is_read and not _is_definition(value)
                ):
                    places.append((namespace, name))
                if is_read and dataclasses.is_dataclass(type(value)) and hasattr(value, "__dict__"):
                    places += [(vars(value), key) for key in self._names.intersection(vars(value))]
        distinct = {(id(namespace), name): (namespace, name) for namespace, name in places}
        return Guard(list(distinct.values()), list(parameters), list(optimizers))


def _is_definition(value: Any) -> bool:
    return isinstance(value, ModuleType | type)


def _snapshot(value: Any) -> Any:
    kind = next((kind for kind in (dict, list, set) if isinstance(value, kind)), None)
    return kind(value) if kind else value


def _is_same(now: Any, then: Any) -> bool:
    try:
        return [now] == [then]  # by identity first, which is all that tensors and arrays pass
    except (RuntimeError, ValueError):
        return False
