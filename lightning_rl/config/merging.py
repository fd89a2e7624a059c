"""Merging the sources of a config in order, and remembering which source set each key."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from lightning_rl.errors import InputError, SettingError
from lightning_rl.schema.convert import field_values

KeyPath = tuple[str, ...]
STORED = "the stored config"  # the name of that source
SECTIONS = ("algorithm", "network", "env", "eval", "checkpoint", "tracking", "trainer")
_BONUS = ("algorithm", "bonus")

# Without these limits, a few lines of aliases or references could expand to gigabytes.
MAX_DEPTH = 32
MAX_VALUES = 10_000


def split_key(key: str) -> KeyPath:
    """The parts of `a.b.0` or `a.b[0]`."""
    parts = re.sub(r"\[(\w+)\]", r".\1", key).split(".")
    if not all(parts):
        raise InputError(f"'{key}' is not a key; write one like algorithm.lr")
    return tuple(parts)


def transform(
    node: Any, change: Callable[[Any, KeyPath], Any] = lambda value, _: value, path: KeyPath = ()
) -> Any:
    """A copy with `change(value, path)` for each leaf: a single value, `{}` or `[]`."""
    if len(path) > MAX_DEPTH:
        raise InputError(f"a config may be nested at most {MAX_DEPTH} deep")
    if OmegaConf.is_config(node):
        node = OmegaConf.to_container(node)
    if isinstance(node, list):
        items = [transform(item, change, (*path, str(index))) for index, item in enumerate(node)]
        return items or change([], path)
    if not isinstance(node, Mapping) or type(node).__module__.startswith("gymnasium."):
        return change(node, path)  # a `Dict` space is a mapping, but not of settings
    entries = {key: transform(item, change, (*path, str(key))) for key, item in node.items()}
    return entries or change({}, path)


def child(node: object, name: object) -> Any:
    """The entry of a dict or list whose key or index is spelt like `name`, or `None`."""
    entries = dict(enumerate(node)) if isinstance(node, list) else node
    if not isinstance(entries, dict):
        return None
    if name in entries:
        return entries[name]
    return next((item for key, item in entries.items() if str(key) == str(name)), None)


class _Leaf(NamedTuple):
    value: Any
    source_index: int


class Layers:
    """Settings merged from several sources, of which later ones win.

    Args:
        layers: The first sources, which have no names.

    Attributes:
        sources: The name of each source, in order.
    """

    def __init__(self, *layers: Mapping[str, Any]) -> None:
        self.sources: list[str] = []
        self._tree: dict[str, Any] = {}  # dicts and lists that end in a `_Leaf`
        self._leaf_count = 0
        self._replaced_algorithm: str | None = None
        self._replaced_by = 0  # the index of the source that named another algorithm
        for values in layers:
            self.add("", values)

    @property
    def values(self) -> dict[str, Any]:
        """A copy of the merged settings."""
        return {key: _values(node) for key, node in self._tree.items()}

    @property
    def given(self) -> dict[str, Any]:
        """The settings that no stored config supplied. A list is a mapping from its indices."""
        return self._given(self._tree)

    @property
    def given_texts(self) -> list[str]:
        """Each text among the `given` settings."""
        leaves: list[object] = []
        transform(self.given, lambda leaf, _: leaves.append(leaf))
        return [str(leaf) for leaf in leaves if isinstance(leaf, str)]

    def _given(self, node: dict[Any, Any] | list[Any]) -> dict[Any, Any]:
        given: dict[Any, Any] = {}
        for key, item in enumerate(node) if isinstance(node, list) else node.items():
            if not isinstance(item, _Leaf):
                inner = self._given(item)
                given |= {key: inner} if inner else {}
            elif self.sources[item.source_index] != STORED:
                given[key] = item.value
        return given

    def add(self, source: str, values: Mapping[str, Any]) -> None:
        """Merge in the `values` of the source with this name. Top-level keys may be dotted."""
        self.sources.append(source)
        for key, value in values.items():
            if value is not None or key not in SECTIONS:  # a heading with nothing under it
                self._set(split_key(str(key)), value)

    def source_of(self, key: str) -> str:
        """The name of the source that set `key`, or `""` if it has its default."""
        index = self._last_source_index(key)
        return "" if index < 0 else self.sources[index]

    def inherited_from_algorithm(self, key: str) -> str | None:
        """The algorithm that `algorithm.<key>` was set for, if another has since replaced it."""
        is_inherited = self._last_source_index(f"algorithm.{key}") < self._replaced_by
        return self._replaced_algorithm if is_inherited else None

    def _last_source_index(self, key: str) -> int:
        """The last source that set anything within `key`, or the shorthand for it; else -1."""
        node: Any = self._tree
        for name in key.split("."):
            if not isinstance(node, _Leaf):
                node = child(node, name)
        indices = [-1]
        if node is not None:
            transform(node, lambda leaf, _: indices.append(leaf.source_index))
        return max(indices)

    def _new_leaf(self, value: object, _: KeyPath) -> _Leaf:
        self._leaf_count += 1
        if self._leaf_count > MAX_VALUES:
            raise InputError(f"a config may hold at most {MAX_VALUES} values")
        return _Leaf(value, len(self.sources) - 1)

    def _set(self, path: KeyPath, value: object) -> None:
        """Merge `value` in at a dotted key, which unlike a nested mapping can index a list."""
        parent, slot, depth = self._innermost_item(path)
        for name in reversed(path[depth:]):
            value = {name: value}
        if parent is self._tree:
            value = self._expand_shorthand(path[0], value)
            if isinstance(value, Mapping) and not value and slot in parent:
                return  # {} clears a mapping only within a section
        leaves = transform(value, self._new_leaf, path[:depth])
        parent[slot] = _merge(child(parent, slot), leaves, path[:depth])

    def _innermost_item(self, path: KeyPath) -> tuple[Any, str | int, int]:
        """The container, index and depth of the last list item on `path`, or of its first key."""
        found: tuple[Any, str | int, int] = self._tree, path[0], 1
        node = self._tree.get(path[0])
        for depth, name in enumerate(path[1:], start=1):
            if isinstance(node, _Leaf) and type(node.value) in (dict, list):
                node = node.value  # an empty one
            is_list = isinstance(node, list)
            if is_list or (name.isdigit() and not isinstance(node, dict)):
                if child(node, name) is None:
                    state = f"has {len(node)} items" if isinstance(node, list) else "is not set"
                    raise SettingError(
                        ".".join(path),
                        f"there is no {'.'.join(path[: depth + 1])}: the list "
                        f"{'.'.join(path[:depth])} {state}; give a whole list, or an index from 0",
                    )
                found = node, int(name), depth + 1
            node = child(node, name)
        return found

    def _expand_shorthand(self, name: str, value: Any) -> object:
        """A top-level value as a mapping, so that later keys can be merged into it."""
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = field_values(value)
        if name == "env" and not isinstance(value, Mapping):
            return {"id": value}
        if name != "algorithm":
            return value
        if not isinstance(value, Mapping):
            is_name = isinstance(value, str) and not ("." in value or ":" in value)
            value = {"name" if is_name else "class_path": value}
        section = dict(value)
        if isinstance(section.get("init_args"), Mapping):
            init_args = section.pop("init_args")
            repeated = sorted(section.keys() & init_args.keys())
            if repeated:
                raise InputError(f"algorithm.{repeated[0]} is also set in algorithm.init_args")
            section |= init_args
        chosen, inherited = section.get("name") or section.get("class_path"), self._tree.get(name)
        if chosen and isinstance(inherited, dict):
            for key in {"name", "class_path"} & inherited.keys():
                previous = _values(inherited.pop(key))
                if previous and str(previous).lower() != str(chosen).lower():
                    self._replaced_algorithm = str(previous)
                    self._replaced_by = len(self.sources) - 1
        return section


def _values(node: object) -> Any:
    return transform(node, lambda leaf, _: leaf.value)


def _shorthand_key(path: KeyPath, value: object, new: Mapping[str, Any]) -> str | None:
    """The key that a lone `value` at `path` is short for, if `new` keys are to join it."""
    if path == _BONUS and value:
        return "name" if isinstance(value, str) and value.isalnum() else "class_path"
    if path == ("network", "readout") and value:
        return "kind"
    return "class_path" if "init_args" in new and isinstance(value, str) else None


def _merge(old: Any, new: Any, path: KeyPath) -> Any:
    """Mappings merge key by key, and anything else is replaced."""
    if not isinstance(new, dict):
        return new
    short_for = isinstance(old, _Leaf) and _shorthand_key(path, old.value, new)
    old = {short_for: old} if short_for else old
    if not isinstance(old, dict):
        return new
    if path == _BONUS:
        was, now = ({x for x in ("name", "class_path") if _values(y).get(x)} for y in (old, new))
        if now and was - now:  # another bonus takes its place
            old = {key: x for key, x in old.items() if key not in {*was, "init_args"}}
    if "class_path" in old and "class_path" in new:
        old_class, new_class = _values(old["class_path"]), _values(new["class_path"])
        if old_class and old_class != new_class:
            old.pop("init_args", None)  # they were meant for another class
    old_keys = {str(key): key for key in old}  # so that an override can name the key 1 as "1"
    for name, item in new.items():
        key = old_keys.get(str(name), name)
        old[key] = _merge(old.get(key), item, (*path, str(key)))
    return old
