"""Finding all the Python state that recorded code can read or change.

Python does not report reads. So the search starts at the function, its arguments, and the globals
and closures of the code that runs. It follows every attribute whose name that code mentions, and
every item of a container. That finds more than is read, which can cost speed but never a change.
"""

import functools
import gc
import sys
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.nn import Parameter
from torch.optim import Optimizer

from lightning_rl.fastpath import rules
from lightning_rl.fastpath.guard import (
    Attribute,
    ClassEntries,
    Contents,
    Entries,
    Guard,
    Reading,
    Restorable,
    torch_modes,
)
from lightning_rl.fastpath.tape import CannotCapture
from lightning_rl.nn.internals import HOOK_STORES, MODULE_PARTS

_MOST_ITEMS, _MOST_BYTES = 4096, 2**20  # of a container and an array; more is slower than eager
_IMMUTABLE_TYPE = 1 << 8  # in `type.__flags__`
_CONSTANTS = (
    *(types.NoneType, types.EllipsisType, types.NotImplementedType, int, float, complex, str),
    *(bytes, range, slice, np.generic, np.dtype, types.UnionType, types.GenericAlias, CodeType),
)
_WRAPPERS = (
    *(tuple, frozenset, property, functools.partial),
    *(types.MethodType, types.MappingProxyType),
)
_STATELESS_PACKAGES = {"torch", "typing", "re", "datetime", "decimal", "operator"}
COMPUTING_LIBRARIES = ("torch.nn", "torch.distributions")  # whose code a user might patch
_IMPLICIT_NAMES = ("__call__", "__getattr__", "__getattribute__", "__getitem__", *MODULE_PARTS)


class _Scope:
    """Names that code mentions, and the namespaces in which it may look them up."""

    def __init__(self, reads: "Reads") -> None:
        self.names: set[str] = set()
        self._reads = reads
        self._waiting: dict[str, list[tuple[dict[str, Any], bool]]] = defaultdict(list)

    def add(self, namespace: dict[str, Any], is_library: bool = False) -> None:
        for name in namespace.keys() - self.names:
            self._waiting[name].append((namespace, is_library))
        for name in namespace.keys() & self.names:
            self._reads.follow(namespace[name], name, is_library)

    def mention(self, names: Iterable[str]) -> None:
        for name in set(names) - self.names:
            self.names.add(name)
            for namespace, is_library in self._waiting.pop(name, ()):
                self._reads.follow(namespace.get(name), name, is_library)


class Reads:
    """Takes a snapshot of each piece of state before any code that can reach it has run."""

    def __init__(self) -> None:
        self._values: list[Restorable] = []
        self._structure: list[Restorable] = []  # classes, functions, libraries and torch's layers
        self._bare: list[Restorable] = []  # of tensors and functions that have no attributes yet
        self._asks_for_attributes = False
        self._tensors: list[tuple[Tensor, str]] = []
        self._seen: dict[int, Any] = {}
        self._attributes, self._class_attributes = _Scope(self), _Scope(self)
        self._own_attributes: dict[type, _Scope] = defaultdict(lambda: _Scope(self))
        # Optimisers change in every replay, and have names as common as `state` and `lr`.
        self._optimizers = _Scope(self)
        self._globals: dict[int, set[str]] = {}
        self._ran: set[tuple[CodeType, int]] = set()
        self._not_run: dict[tuple[CodeType, int], list[FunctionType]] = defaultdict(list)
        self._imports: set[str] = set()
        self.mention(_IMPLICIT_NAMES)

    def __contains__(self, value: object) -> bool:
        return id(value) in self._seen

    def mention(self, names: Collection[str]) -> None:
        """Follow the attributes that have these names, of every object."""
        self._attributes.mention(names)
        self._class_attributes.mention(names)

    def look_up(self, frame: FrameType) -> None:
        """Follow a `getattr` or `hasattr`, whose name may be in any of the frame's variables."""
        self._asks_for_attributes = True
        self.mention([x for x in frame.f_locals.values() if isinstance(x, str)])

    def enter(self, frame: FrameType, is_library: bool) -> None:
        """Follow what a frame that is about to run can reach."""
        code, owner = frame.f_code, rules.first_argument(frame)
        names, own_names = rules.names_in(code)
        self.follow(type(owner), "self", is_library)
        self._own_attributes[type(owner)].mention(own_names)
        if isinstance(owner, type | ModuleType):
            self.mention(own_names)
        if (code, id(frame.f_globals)) not in self._ran:
            self._ran.add((code, id(frame.f_globals)))
            self.mention(names)
            self._class_attributes.mention(own_names)
            self._follow_globals(frame.f_globals, rules.globals_in(code), code, is_library, set())
            self._follow_globals(frame.f_builtins, rules.globals_in(code), code, True, set())
            for function in self._not_run.pop((code, id(frame.f_globals)), ()):
                self._follow_function(function)
            self._imports.update(rules.imports_in(code))
            self.follow_imports()
        if not is_library and _may_use_optimizer(frame):
            self._optimizers.mention(names | own_names)

    def follow(self, value: Any, label: str, is_library: bool = False) -> None:
        """Watch `value`, and whatever can be reached from it.

        Raises:
            CannotCapture: It has state that cannot be watched, and is not a library's own.
        """
        if value in self or _is_constant(type(value)) or _is_empty_hook_store(value, label):
            return
        self._seen[id(value)] = value
        native, inside = _native_base(type(value)), []
        if issubclass(native, type):
            self._follow_class(value)
            return
        if native is FunctionType:
            self._meet_function(value)
        elif native is types.BuiltinFunctionType:
            problem = rules.builtin_call_problem(value)
            if problem and not is_library:  # a call from C, as by `partial`, would go unseen
                raise CannotCapture(f"it {problem}")
            inside = [] if isinstance(value.__self__, ModuleType) else [value.__self__]
        elif native in (classmethod, staticmethod):
            self.follow(value.__func__, label, is_library)
            return
        elif native is weakref.ref:
            inside = [value()]
        elif issubclass(native, _WRAPPERS):
            inside = gc.get_referents(value)
        elif issubclass(native, dict | list | set | deque | np.ndarray):
            inside = self._watch_contents(value, label, is_library)
        elif isinstance(value, Tensor):
            self._tensors.append((value, label))
            self._structure.append(Attribute(value, "requires_grad"))
            inside = [getattr(value, name) for name in HOOK_STORES["parameters"]]
        elif not (is_library or _has_no_hidden_state(native)):
            kind = type(value).__name__
            raise CannotCapture(f"it reads `{label}`, a {kind} whose state cannot be watched")
        self._follow_instance(value, label, is_library)
        for item in inside:
            self.follow(item, label, is_library)

    def _watch_contents(self, container: Any, label: str, is_library: bool) -> list[Any]:
        is_array = isinstance(container, np.ndarray)
        if container.nbytes > _MOST_BYTES if is_array else len(container) > _MOST_ITEMS:
            raise CannotCapture(f"it reads `{label}`, which is too large to watch")
        self._watch(Contents(container, label), is_library or label in MODULE_PARTS)
        if is_array:
            return list(container.flat) if container.dtype.hasobject else []
        return [*container, *container.values()] if isinstance(container, dict) else [*container]

    def _follow_instance(self, value: Any, label: str, is_library: bool) -> None:
        cls = type(value)
        self.follow(cls, label)
        for slot in _slots(cls):
            self._follow_attribute(value, slot, slot, is_library)
        if not cls.__dictoffset__:
            return
        namespace = vars(value)
        if isinstance(value, Optimizer):
            for own in (*value.param_groups, namespace):
                self._seen[id(own)] = own
                self._add_namespace(own, [self._optimizers], False)
        elif isinstance(value, ModuleType):
            self._add_namespace(namespace, [self._attributes], rules.is_library(value.__name__))
        elif isinstance(value, Tensor | FunctionType):
            if is_library:
                return
            if namespace.keys() - {"__wrapped__"}:
                self._add_namespace(namespace, [self._attributes], False)
            else:
                self._bare.append(Contents(namespace, label))
        else:
            self._structure.append(Attribute(value, "__class__", label))
            if not rules.is_library(cls.__module__) and not rules.is_ours(cls.__module__):
                self._structure.append(Attribute(value, "__dict__", label))
            scopes = [self._attributes, self._own_attributes[cls]]
            is_layer = cls.__module__.startswith("torch.nn")
            self._add_namespace(namespace, scopes, is_library, is_layer)

    def _add_namespace(
        self, namespace: Any, scopes: list[_Scope], is_library: bool, is_layer: bool = False
    ) -> None:
        self._watch(Entries(namespace, *(scope.names for scope in scopes)), is_library or is_layer)
        for scope in scopes:
            scope.add(namespace, is_library)

    def _watch(self, part: Restorable, is_structure: bool) -> None:
        (self._structure if is_structure else self._values).append(part)

    def _follow_class(self, cls: type) -> None:
        if not cls.__flags__ & _IMMUTABLE_TYPE:
            (namespace,) = gc.get_referents(vars(cls))  # the dict behind the read-only view
            is_library = rules.is_library(cls.__module__)
            if not is_library or cls is Tensor or cls.__module__.startswith(COMPUTING_LIBRARIES):
                self._structure.append(ClassEntries(namespace, self._class_attributes.names, cls))
                self._class_attributes.add(namespace, is_library)
            for base in cls.__bases__:
                self.follow(base, cls.__name__)

    def _meet_function(self, function: FunctionType) -> None:
        key = function.__code__, id(function.__globals__)
        if key in self._ran:
            self._follow_function(function)
        else:
            self._not_run[key].append(function)

    def _follow_function(self, function: FunctionType) -> None:
        code, is_library = function.__code__, rules.is_library(function.__globals__.get("__name__"))
        for name in () if is_library else ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._follow_attribute(function, name, function.__qualname__, False)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                if is_library or name == "__class__":  # these are never assigned again
                    self.follow(cell.cell_contents, name, is_library)
                else:
                    self._follow_attribute(cell, "cell_contents", name, False)

    def _follow_attribute(self, owner: Any, name: str, label: str, is_library: bool) -> None:
        self._watch(Attribute(owner, name, label), is_library or isinstance(owner, FunctionType))
        self.follow(getattr(owner, name, None), label, is_library)

    def _follow_globals(
        self,
        namespace: dict[str, Any],
        names: Collection[str],
        code: CodeType,
        is_library: bool,
        done: set[int],
    ) -> None:
        """A library's modules hold so much that they are searched for one function's names only."""
        found = [name for name in names if name in namespace]
        if id(namespace) in done or (is_library and not found):
            return
        done.add(id(namespace))
        if id(namespace) not in self._globals:
            self._globals[id(namespace)] = set()
            self._watch(Entries(namespace, self._globals[id(namespace)]), is_library)
        self._globals[id(namespace)].update(names)
        for name in found:
            value = namespace[name]
            if isinstance(value, ModuleType) and rules.is_library(value.__name__):
                self._follow_globals(vars(value), code.co_names, code, True, done)
            else:
                self.follow(value, name, is_library)

    def follow_imports(self) -> None:
        """Follow the modules that functions import as they run, once those are loaded."""
        for name in self._imports:
            self.follow(sys.modules.get(name), name)

    def undo(self) -> list[str]:
        """Restore and name what the recorded code changed."""
        changed = []
        for part in (*self._values, *self._structure, *self._bare):
            if isinstance(part, Entries):
                part.finish()
            names = part.changed()
            if names:
                changed += names
                part.restore()
        return changed

    def guard(self, storages: Iterable[UntypedStorage]) -> Guard:
        """A guard on everything. The recorded operations used `storages`."""
        used = {storage.data_ptr() for storage in storages}
        tensors = [(x, label) for x, label in self._tensors if x.layout == torch.strided]
        addresses = [
            Reading(Tensor.data_ptr, x, label)
            for x, label in tensors
            if x.untyped_storage().data_ptr() in used
        ]
        shapes = [Reading(Tensor.size, *x) for x in tensors if not isinstance(x[0], Parameter)]
        structure = self._structure + (self._bare if self._asks_for_attributes else [])
        if "requires_grad" not in self._attributes.names:  # as in acting
            structure = [x for x in structure if getattr(x, "name", "") != "requires_grad"]
        return Guard([*self._values, *structure, *addresses, *shapes, *torch_modes()])

    def value_guard(self) -> Guard:
        """A quicker guard, which assumes that no code is patched and no layer is altered."""
        return Guard(self._values)


def _may_use_optimizer(frame: FrameType) -> bool:
    is_given_one = any(isinstance(x, Optimizer) for x in frame.f_locals.values())
    names_one = any("optim" in name or name == "param_groups" for name in frame.f_code.co_names)
    return is_given_one or names_one or not rules.is_ours(frame.f_globals.get("__name__"))


def _is_constant(cls: type) -> bool:
    """Torch's operators count, as their Python state is only a cache."""
    return cls in _CONSTANTS or cls.__module__.startswith(("torch._ops", "torch._library"))


def _is_empty_hook_store(value: Any, name: str) -> bool:
    """The guard counts new hooks in one place, which is quicker."""
    is_store = name.startswith(("_forward_", "_backward_", "_global_")) and "_hooks" in name
    return is_store and isinstance(value, dict) and not value


def _native_base(cls: type) -> type:
    """The nearest base class that is not written in Python."""
    return next(
        x
        for x in cls.__mro__
        if x.__flags__ & _IMMUTABLE_TYPE
        or isinstance(vars(x).get("__new__"), types.BuiltinFunctionType)
    )


def _slots(cls: type) -> list[str]:
    members = (x for base in cls.__mro__ if "__slots__" in vars(base) for x in vars(base).values())
    return [x.__name__ for x in members if isinstance(x, types.MemberDescriptorType)]


def _has_no_hidden_state(native: type) -> bool:
    """A generator of torch's counts as having none, since the tape follows it."""
    return (
        native in (object, types.SimpleNamespace, ModuleType)
        or issubclass(native, _CONSTANTS)
        or native.__name__.startswith("pybind11_detail_function")  # what a C++ function holds
        or hasattr(native, "__get__")  # a descriptor, such as a field of a named tuple
        or native.__module__.partition(".")[0] in _STATELESS_PACKAGES
    ) and not hasattr(native, "cache_info")
