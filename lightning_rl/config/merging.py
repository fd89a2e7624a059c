"""Laying one source of settings over another, and remembering which source set each key."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from lightning_rl.config.limits import MAX_DEPTH, MAX_VALUES
from lightning_rl.config.overrides import split_key
from lightning_rl.errors import InputError, SettingError
from lightning_rl.schema.convert import field_values

KeyPath = tuple[str, ...]
SECTIONS = ("algorithm", "network", "env", "eval", "checkpoint", "tracking", "trainer")


class Given(NamedTuple):
    value: Any
    path: KeyPath
    source: str


class _Key(str):
    """A key as text, since OmegaConf refuses a tuple, and `1` beside `'1'`."""

    def __init__(self, given: Any) -> None:
        self.given = given


def transform(
    node: Any,
    change: Callable[[Any, KeyPath], Any] = lambda value, _: value,
    rename: Callable[[Any], Any] = lambda key: key.given if isinstance(key, _Key) else key,
    path: KeyPath = (),
) -> Any:
    """A copy with `change(value, path)` for each single value, empty mapping and empty list."""
    if len(path) > MAX_DEPTH:
        raise InputError(f"a config may be nested at most {MAX_DEPTH} deep")
    if OmegaConf.is_config(node):
        node = OmegaConf.to_container(node)
    if isinstance(node, list):
        items = [transform(x, change, rename, (*path, str(i))) for i, x in enumerate(node)]
        return items or change([], path)
    if not isinstance(node, Mapping) or type(node).__module__.startswith("gymnasium."):
        return change(node, path)  # a `Dict` space is a mapping, but not of settings
    entries = {rename(k): transform(x, change, rename, (*path, str(k))) for k, x in node.items()}
    return entries or change({}, path)


def child(node: Any, name: object) -> Any:
    """The entry of a dict or list whose key or index is spelt like `name`, or `None`."""
    places = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    if name in places:
        return node[name]
    return next((node[place] for place in places if str(place) == str(name)), None)


class Layers:
    """Settings, built up source by source.

    OmegaConf merges a `tree` of places in the list `given`. The values themselves it would copy,
    or take for its own syntax, and it would forget their sources.
    """

    def __init__(self, *layers: Mapping[str, Any]) -> None:
        self.sources: list[str] = []
        self.given: list[Given] = []
        self.tree: dict[str, Any] = {}
        self._replaced: tuple[str | None, int] = None, 0  # an algorithm, and where its values end
        for values in layers:
            self.add("", values)

    @property
    def values(self) -> dict[str, Any]:
        return {key: self._values(node) for key, node in self.tree.items()}

    def add(self, source: str, values: Mapping[str, Any]) -> None:
        """Lay `values` on top. Its top-level keys may be dotted."""
        self.sources.append(source)
        for key, value in values.items():
            if value is not None or key not in SECTIONS:  # a heading with nothing under it
                self._set(split_key(str(key)), value)

    def source_of(self, key: str) -> str:
        """The source that set `key`, or nothing if it has its default."""
        place = self._latest(key)
        return "" if place is None else self.given[place].source

    def written_for(self, key: str) -> str | None:
        """The algorithm that `algorithm.<key>` was set for, if another has since replaced it."""
        algorithm, end = self._replaced
        return algorithm if (self._latest(f"algorithm.{key}") or 0) < end else None

    def _values(self, node: Any) -> Any:
        return transform(node, lambda place, _: self.given[place].value)

    def _latest(self, key: str) -> int | None:
        """The place of the last value given within `key`, or of the shorthand that holds it."""
        node: Any = self.tree
        for name in key.split("."):
            if isinstance(node, dict | list):
                node = child(node, name)
        places: list[Any] = []
        transform(node, lambda place, _: places.append(place))
        return max(places)

    def _place(self, value: Any, path: KeyPath) -> int:
        if len(self.given) == MAX_VALUES:
            raise InputError(f"a config may hold at most {MAX_VALUES} values")
        self.given.append(Given(value, path, self.sources[-1]))
        return len(self.given) - 1

    def _set(self, parts: KeyPath, value: Any) -> None:
        """Merge `value` in at a dotted key, which unlike a nested mapping can index a list."""
        parent: Any = self.tree
        slot: Any = parts[0]
        node, start = child(parent, slot), 1
        for index, name in enumerate(parts[1:], start=1):
            if isinstance(node, int) and type(self._values(node)) in (dict, list):
                node = self._values(node)  # an empty one
            is_list = isinstance(node, list)
            if is_list or (name.isdigit() and not isinstance(node, dict)):
                if child(node, name) is None:
                    has = f"has {len(node)} items" if is_list else "is not set"
                    raise SettingError(
                        ".".join(parts),
                        f"there is no {'.'.join(parts[: index + 1])}: the list "
                        f"{'.'.join(parts[:index])} {has}; give a whole list, or an index from 0",
                    )
                parent, slot, start = node, int(name), index + 1
            node = child(node, name)
        for name in reversed(parts[start:]):
            value = {name: value}
        if parent is self.tree:
            value = self._section(slot, value)
            if isinstance(value, Mapping) and not value and slot in parent:
                return  # only within a section does {} clear
        new = transform(value, self._place, _Key, parts[:start])
        if kept := self._kept(child(parent, slot), new):
            new = OmegaConf.to_container(OmegaConf.unsafe_merge(kept, new))
        parent[slot] = new

    def _kept(self, old: Any, new: Any) -> dict[str, Any] | None:
        """What of `old` is for `new` to be merged into, rather than to replace."""
        if not isinstance(new, dict) or old is None:
            return None
        if not isinstance(old, dict):
            is_path = "init_args" in new and isinstance(self._values(old), str)
            return {"class_path": old} if is_path else None
        kept = {name: self._kept(x, new[name]) if name in new else x for name, x in old.items()}
        if "class_path" in old and "class_path" in new:
            before, now = self._values([old["class_path"], new["class_path"]])
            if before and before != now:
                kept.pop("init_args", None)  # they were meant for another class
        return kept

    def _section(self, name: str, new: Any) -> Any:
        """A top-level value with its shorthand spelt out, so that later keys can join it."""
        if dataclasses.is_dataclass(new) and not isinstance(new, type):
            new = field_values(new)
        if name == "env" and not isinstance(new, Mapping):
            return {"id": new}
        if name != "algorithm":
            return new
        if not isinstance(new, Mapping):
            is_name = isinstance(new, str) and not ("." in new or ":" in new)
            new = {"name" if is_name else "class_path": new}
        new = dict(new)
        if isinstance(new.get("init_args"), Mapping):
            init_args = new.pop("init_args")
            if twice := sorted(new.keys() & init_args.keys()):
                raise InputError(f"algorithm.{twice[0]} is also set in algorithm.init_args")
            new |= init_args
        chosen, section = new.get("name") or new.get("class_path"), self.tree.get(name)
        if chosen and isinstance(section, dict):
            for key in {"name", "class_path"} & section.keys():
                previous = self._values(section.pop(key))
                if previous and str(previous).lower() != str(chosen).lower():
                    self._replaced = str(previous), len(self.given)
        return new
