"""A snapshot of Python state, which tells quickly whether any of it has changed."""

import operator
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch._C._dynamo.guards import dict_version
from torch.utils.hooks import RemovableHandle

_ABSENT = object()
_COMPARED_BY_VALUE = (int, float, complex, str, bytes, np.generic)
_QUICK_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {  # read in bulk, and compared by `==`
    "__class__": type,
    **{x: operator.attrgetter(x) for x in ("__code__", "__defaults__", "__kwdefaults__")},
    "requires_grad": operator.attrgetter("requires_grad"),
}
_TORCH_MODES = {
    "hooks": partial(getattr, RemovableHandle, "next_id"),  # counts those on modules and tensors
    "grad mode": torch.is_grad_enabled,
    "anomaly mode": torch.is_anomaly_enabled,
    "CPU autocast": partial(torch.is_autocast_enabled, "cpu"),
    "CUDA autocast": partial(torch.is_autocast_enabled, "cuda"),
    "default dtype": torch.get_default_dtype,
}


def _is_same(now: Any, then: Any) -> bool:
    """Equal containers and tensors are not the same, as they can go on to change apart."""
    if now is then or type(now) is not type(then):
        return now is then
    if type(now) is tuple:
        is_same = all(map(operator.is_, now, then)) or all(map(_is_same, now, then))
        return is_same and len(now) == len(then)
    return isinstance(now, _COMPARED_BY_VALUE) and bool(now == then)


class Entries:
    """The entries of a namespace that any of `names` has. Those sets may grow until `finish`."""

    def __init__(self, namespace: dict[str, Any], *names: set[str]) -> None:
        self.namespace, self._growing, self._before = namespace, names, dict(namespace)

    def finish(self) -> None:
        first, *others = self._growing
        self._names = first.union(*others) if others else first
        self._before = {name: self._before[name] for name in self._before.keys() & self._names}

    def changed(self) -> list[str]:
        now, before = self.namespace, self._before
        names = now.keys() & self._names
        if names == before.keys() and all(map(operator.is_, map(now.get, before), before.values())):
            return []
        both = ((x, now.get(x, _ABSENT), before.get(x, _ABSENT)) for x in names | before.keys())
        return sorted(name for name, value, old in both if not _is_same(value, old))

    def restore(self) -> None:
        for name in self.changed():
            self._write(name, self._before.get(name, _ABSENT))

    def _write(self, name: str, value: Any) -> None:
        if value is _ABSENT:
            del self.namespace[name]
        else:
            self.namespace[name] = value


class ClassEntries(Entries):
    """Python caches the attributes of a class, so they must be restored through `setattr`."""

    def __init__(self, namespace: dict[str, Any], names: set[str], cls: type) -> None:
        super().__init__(namespace, names)
        self._cls = cls

    def _write(self, name: str, value: Any) -> None:
        Attribute(self._cls, name).write(value)


class Attribute:
    """An attribute that is in no namespace, such as a slot or the code of a function."""

    def __init__(self, owner: Any, name: str, label: str | None = None) -> None:
        self.owner, self.name, self._label = owner, name, label or name
        self._before = getattr(owner, name, _ABSENT)

    def changed(self) -> list[str]:
        now = getattr(self.owner, self.name, _ABSENT)
        return [] if now is self._before or _is_same(now, self._before) else [self._label]

    def restore(self) -> None:
        self.write(self._before)

    def write(self, value: Any) -> None:
        if value is _ABSENT:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, value)


class Contents:
    """Everything in a dict, list, set, deque or NumPy array."""

    def __init__(self, container: Any, label: str) -> None:
        self.container, self._label = container, label
        self._before = self._read()

    def _read(self) -> tuple[Any, ...]:
        container = self.container
        if isinstance(container, np.ndarray):
            return container.shape, container.tobytes()
        return tuple(container.items() if isinstance(container, dict) else container)

    def changed(self) -> list[str]:
        return [] if _is_same(self._read(), self._before) else [self._label]

    def restore(self) -> None:
        container, before = self.container, self._before
        if isinstance(container, np.ndarray):
            container[...] = np.frombuffer(before[1], container.dtype).reshape(before[0])
            return
        container.clear()
        if isinstance(container, list | deque):
            container.extend(before)
        else:
            container.update(dict(before) if isinstance(container, dict) else before)


class Reading:
    """What `read(subject)` returns, to be compared by `==`. It cannot be restored."""

    def __init__(self, read: Callable[[Any], Any], subject: Any, label: str) -> None:
        self.read, self.subject, self._label = read, subject, label
        self._before = read(subject)

    def changed(self) -> list[str]:
        return [] if self.read(self.subject) == self._before else [self._label]


Restorable = Entries | Attribute | Contents
Part = Restorable | Reading


def torch_modes() -> list[Part]:
    return [Reading(operator.call, read, label) for label, read in _TORCH_MODES.items()]


class Guard:
    """Tells whether any of `parts` has changed.

    It runs before every replay, so it reads all the parts of one kind in a single pass in C. A
    dict's contents are looked at only if its version has changed.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._dict_parts: list[Part] = []
        self._dicts: list[dict[Any, Any]] = []
        self._empty: list[Any] = []
        self._list_parts: list[Part] = []
        self._others: list[Part] = []
        subjects = defaultdict(list)
        for part in parts:
            if isinstance(part, Reading):
                subjects[part.read].append(part.subject)
            elif isinstance(part, Attribute) and part.name in _QUICK_ATTRIBUTES:
                subjects[_QUICK_ATTRIBUTES[part.name]].append(part.owner)
            elif isinstance(part, Entries):
                self._dict_parts.append(part)
                self._dicts.append(part.namespace)
            # The exact type, as reordering an OrderedDict leaves its version as it was.
            elif isinstance(part, Contents) and type(part.container) is dict:
                if part.container:
                    self._dict_parts.append(part)
                (self._dicts if part.container else self._empty).append(part.container)
            elif isinstance(part, Contents) and type(part.container) is list:
                self._list_parts.append(part)
                subjects[len].append(part.container)
            else:
                self._others.append(part)
        self._lists = subjects.get(len, [])
        self._items = [item for items in self._lists for item in items]
        self._readings = [(read, x, list(map(read, x))) for read, x in subjects.items()]
        self._versions = list(map(dict_version, self._dicts))
        self._last_written: list[int] = []

    def is_valid(self) -> bool:
        versions = list(map(dict_version, self._dicts))
        if versions != self._versions and not self._accept(versions):
            return False
        for read, subjects, before in self._readings:
            if list(map(read, subjects)) != before:
                return False
        is_identical = all(map(operator.is_, chain.from_iterable(self._lists), self._items))
        for part in self._others if is_identical else self._others + self._list_parts:
            if part.changed():
                return False
        return not any(self._empty)

    def _accept(self, versions: list[int]) -> bool:
        """Take on new `versions`, unless one of the watched entries has changed."""
        before, expected = self._versions, self._versions.copy()
        for index in self._last_written:  # the same few dicts are written between most calls
            expected[index] = versions[index]
        candidates = self._last_written if expected == versions else range(len(versions))
        self._last_written = [i for i in candidates if versions[i] != before[i]]
        for index in self._last_written:
            if self._dict_parts[index].changed():
                return False
        self._versions = versions
        return True

    def what_changed(self) -> str:
        return next((name for part in self._parts for name in part.changed()), "its state")
