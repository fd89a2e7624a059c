"""The state that a user's env carries from one episode to the next, such as its day.

Only what has changed since the env's first reset is saved. The rest, such as its arguments, its
data and its connections, comes back by building it and resetting it once.
"""

import copy
import dataclasses
import enum
import functools
import hashlib
import io
import itertools
import logging
import sys
import sysconfig
from collections import Counter, deque
from collections.abc import Collection, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv
from torch import Tensor

from lightning_rl.envs.attributes import WORKER_HOOK, nested_envs, on_members
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.plain_values import (
    NUMBERS,
    Budget,
    NotPlain,
    decode,
    decode_key,
    encode,
    encode_key,
)
from lightning_rl.schema import to_plain

logger = logging.getLogger(__name__)

Record = dict[str, Any]

# The envs and wrappers of these packages start every episode from its seed alone.
_STATELESS_PACKAGES = {
    *("gymnasium", "gymnasium_robotics", "mo_gymnasium", "pettingzoo", "mpe2", "vmas"),
    *("ale_py", "minatar", "gym_super_mario_bros", "nes_py", "lightning_rl"),
}
_SEEDED_BY_RESET = ("_np_random", "_np_random_seed")
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_ATTRIBUTE_BUDGET = 1000  # a larger one is taken for constant data, and is not read every episode
_UNREAD = object()


class _First(NamedTuple):
    """A value as it was after the first reset, either encoded whole or as its parts."""

    value: Any
    encoded: Any = _UNREAD
    parts: "dict[Any, _First] | None" = None


_ABSENT = _First(_UNREAD)


class CarriedState:
    """Records and restores an env and its wrappers, each by its `state_dict` or its attributes.

    Args:
        env: An env that has just been reset for the first time.
        scheduled: The attributes that `env.schedule` sets, which are left to it.
    """

    def __init__(self, env: Any, scheduled: Collection[str]) -> None:
        envs = nested_envs(env, with_members=True)
        self._ignored = {*_SEEDED_BY_RESET, WORKER_HOOK, *scheduled}
        self._layers: dict[str, Any] = {}
        counts: Counter[str] = Counter()
        for layer in envs:
            if _package(type(layer)) not in _STATELESS_PACKAGES and hasattr(layer, "__dict__"):
                name = type(layer).__name__
                self._layers[f"{name}/{counts[name]}"] = layer
                counts[name] += 1
        self._packages = {_package(type(layer)) for layer in self._layers.values()}
        self._first: dict[str, dict[str, _First]] = {}
        seen = set(map(id, envs))
        for key, layer in self._layers.items():
            self._first[key] = {}
            for name, value in self._values(layer).items():
                try:
                    self._first[key][name] = self._read(value, _budget(layer), seen)
                except (NotPlain, RecursionError):
                    self._first[key][name] = _First(value)

    def record(self) -> Record:
        """Return the changes so far, and the names of what carries on but cannot be saved."""
        changes: dict[str, dict[str, Any]] = {}
        unsaved = []
        for key, layer in self._layers.items():
            changes[key] = {}
            for name, value in self._values(layer).items():
                first = self._first[key].get(name, _ABSENT)
                lost: list[Any] = []
                budget = _budget(layer)
                change = self._change(value, first, budget, lost)
                if change:
                    changes[key][name] = change
                # Other attributes that cannot be saved are mostly made anew by each reset.
                is_iterator = isinstance(value, Iterator) and not isinstance(value, io.IOBase)
                carries_on = value is first.value and (is_iterator or budget.left < 0)
                if carries_on or (lost and has_state_dict(layer)):
                    unsaved.append(f"{type(layer).__name__}.{name}")
        return {"changes": changes, "unsaved": unsaved}

    def text_checksums(self) -> dict[str, str]:
        """Return a checksum of each text attribute that has changed, to tell if it comes back."""
        return {
            f"{type(layer).__name__}.{name}": _checksum(value)
            for key, layer in self._layers.items()
            for name, value in vars(layer).items()
            if isinstance(value, str) and not has_state_dict(layer)
            if not _is_same_text(value, self._first[key].get(name, _ABSENT))
        }

    def load(self, record: Record, is_edited: bool) -> list[str]:
        """Apply a record to an env that has been reset once.

        Args:
            record: What `record` returned.
            is_edited: Whether the env's arguments have changed. A value that they start elsewhere
                than before then keeps its new start.

        Returns:
            The names of what could not be restored.
        """
        failed = list(record["unsaved"])
        for key, layer in self._layers.items():
            values, changes = self._values(layer), record["changes"].get(key, {})
            for name, change in changes.items():
                first = self._first[key].get(name, _ABSENT)
                try:
                    values[name] = self._apply(
                        change, first, is_edited and not has_state_dict(layer)
                    )
                except NotPlain:
                    failed.append(f"{type(layer).__name__}.{name}")
            if not has_state_dict(layer):
                vars(layer).update({name: values[name] for name in changes if name in values})
            elif changes:
                layer.load_state_dict(values["state_dict()"])
        return failed

    def _values(self, layer: Any) -> dict[str, Any]:
        if has_state_dict(layer):
            return {"state_dict()": layer.state_dict()}
        return {name: x for name, x in vars(layer).items() if name not in self._ignored}

    def _parts(self, value: Any) -> dict[Any, Any] | None:
        """What is inside a dict, a sequence of more than numbers, or an object of the user's."""
        if isinstance(value, dict):
            return value
        if type(value) in (list, tuple):
            return None if NUMBERS.issuperset(map(type, value)) else dict(enumerate(value))
        kind: type = type(value)
        if kind in NUMBERS or callable(value) or hasattr(kind, "close"):  # as a connection has
            return None
        if _package(kind) in self._packages or _holds_users_data(kind):
            return None if isinstance(value, enum.Enum) else getattr(value, "__dict__", None)
        return None

    def _read(self, value: Any, budget: Budget, seen: set[int]) -> _First:
        parts = self._parts(value)
        if parts is None:
            try:
                return _First(value, encode(value, budget))
            except NotPlain:
                budget.spend(0)
                return _First(value)
        if id(value) in seen:
            return _First(value)
        seen.add(id(value))
        budget.spend(1)
        return _First(value, parts={key: self._read(x, budget, seen) for key, x in parts.items()})

    def _change(self, value: Any, first: _First, budget: Budget, lost: list[Any]) -> Any:
        """How to make `value` from its first state; None if unchanged, or if added to `lost`."""
        is_in_place = value is first.value
        if first.parts is not None and type(value) is type(first.value):
            parts = self._parts(value)
            if parts is not None and (
                type(value) not in (list, tuple) or len(parts) == len(first.parts)
            ):
                edits = []
                for key, part in parts.items():
                    if budget.left < 0:
                        break
                    change = self._change(part, first.parts.get(key, _ABSENT), budget, lost)
                    if change and key in first.parts:
                        edits.append((_digest(key), change))
                    elif change and isinstance(key, str | int | np.integer):
                        edits.append((encode_key(key), change))
                    elif change:
                        lost.append(part)
                edits += [(_digest(key), None) for key in first.parts.keys() - parts.keys()]
                return ("edit", is_in_place, edits) if edits else None
        elif first.encoded is _UNREAD and is_in_place:
            return None
        try:
            encoded = encode(value, budget)
        except (NotPlain, RecursionError):
            if not _is_same_text(value, first):
                lost.append(value)
            return None
        if encoded == first.encoded:
            return None
        return "set", is_in_place, encoded, _first_checksum(first)

    def _apply(self, change: Any, first: _First, is_edited: bool) -> Any:
        """The value after `change`. One that the env had changed in place is written in place."""
        kind, is_in_place, content, *first_checksum = change
        if kind == "set":
            if is_edited and first is not _ABSENT and first_checksum != [_first_checksum(first)]:
                return first.value
            value = decode(content, first.value)
            return first.value if is_in_place and _overwrite(first.value, value) else value
        if first.parts is None:
            raise NotPlain
        value = first.value if is_in_place else copy.copy(first.value)
        value = list(value) if isinstance(value, tuple) else value
        parts = value if isinstance(value, dict | list) else vars(value)
        known = {_digest(key): key for key in first.parts}
        for stored_key, edit in content:
            if isinstance(stored_key, str) and stored_key not in known:
                raise NotPlain
            key = known[stored_key] if isinstance(stored_key, str) else decode_key(stored_key)
            if edit is None:
                del parts[key]
            else:
                parts[key] = self._apply(edit, first.parts.get(key, _ABSENT), is_edited)
        return tuple(value) if isinstance(first.value, tuple) else value


class VectorCarriedState:
    """The `CarriedState` of a vector env, and then of each member in an `AsyncVectorEnv`'s workers.

    Args:
        env: A vector env that has just been reset for the first time.
        config: Its `env` section.
    """

    def __init__(self, env: Any, config: EnvConfig) -> None:
        self._own, self._name = CarriedState(env, config.schedule), config.name
        self._workers = next((x for x in nested_envs(env) if isinstance(x, AsyncVectorEnv)), None)
        self._members: list[Record] = []
        if self._workers is not None:
            self._members = on_members(self._workers, _start_in_worker, list(config.schedule))

    def record(self) -> list[Record]:
        """Return the changes so far. For workers that are gone, those that were fetched last."""
        self.fetch()
        return [self._own.record(), *self._members]

    def fetch(self) -> None:
        """Take the changes so far from any workers."""
        if self._workers is not None and not self._workers.closed:
            try:
                self._members = on_members(self._workers, _record_in_worker)
            except (Exception, KeyboardInterrupt):  # Gymnasium raises whatever ended a worker
                self._workers = None
                message = "a worker of %s has failed, so its envs are saved as they last were"
                logger.warning(message, self._name)

    def load(self, records: list[Record], is_edited: bool) -> None:
        """Apply what `record` returned, and warn of what could not be restored."""
        own, *members = records
        failed = self._own.load(own, is_edited)
        if members and len(members) == len(self._members):
            loads = [functools.partial(_load_in_worker, record=x) for x in members]
            failed += itertools.chain(*on_members(self._workers, loads, is_edited))
            self._members = members
        warn_of_unrestored(self._name, failed)


_in_worker: list[CarriedState] = []  # of the one env that a worker of an `AsyncVectorEnv` holds


def _start_in_worker(member: Any, scheduled: list[str]) -> Record:
    _in_worker[:] = [CarriedState(member, scheduled)]
    return _record_in_worker(member)


def _record_in_worker(member: Any) -> Record:
    return _in_worker[0].record()


def _load_in_worker(member: Any, is_edited: bool, record: Record) -> list[str]:
    return _in_worker[0].load(record, is_edited)


def has_state_dict(env: Any) -> bool:
    """Whether the env defines both `state_dict` and `load_state_dict`."""
    save = getattr(type(env), "state_dict", None)
    # The method that a module inherits would leave out whatever is not a registered buffer.
    return save not in (None, torch.nn.Module.state_dict) and hasattr(env, "load_state_dict")


def warn_of_unrestored(env_name: str, names: Collection[str]) -> None:
    """Warn of the attributes that a resume could not bring back, if there are any."""
    if names:
        logger.warning(
            "%s: %s cannot be restored, and may start afresh; give the env a state_dict() of "
            "numbers and arrays, and a load_state_dict()",
            *(env_name, ", ".join(sorted(set(names)))),
        )


def arguments_checksum(config: EnvConfig) -> str:
    """A value that changes with the arguments of the env or of its wrappers."""
    return _checksum(to_plain([config.kwargs, config.wrappers]))


def _checksum(value: Any) -> str:
    """Sixteen bits, which show that a value has changed without giving a secret away."""
    return _digest(value)[:4]


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _is_same_text(value: Any, first: _First) -> bool:
    return isinstance(value, str) and isinstance(first.value, str) and value == first.value


def _first_checksum(first: _First) -> str | None:
    return None if first.encoded is _UNREAD else _checksum(first.encoded)


def _budget(layer: Any) -> Budget:
    return Budget() if has_state_dict(layer) else Budget(_ATTRIBUTE_BUDGET)


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


@functools.cache
def _holds_users_data(kind: type) -> bool:
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind):
        return True
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return file is not None and not file.startswith(_LIBRARY_FOLDERS)


def _overwrite(target: Any, value: Any) -> bool:
    """Copy `value` into `target` if it fits, since other objects may refer to `target`."""
    if type(target) is not type(value):
        return False
    if isinstance(target, np.ndarray) and target.shape == value.shape and target.flags.writeable:
        target[...] = value
    elif isinstance(target, Tensor) and target.shape == value.shape and target.is_contiguous():
        target.data.copy_(value)
    elif isinstance(target, list | deque):
        target.clear()
        target.extend(value)
    else:
        return False
    return True
