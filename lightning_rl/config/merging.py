"""Laying one source of settings over another, and remembering which source set each key.

`OmegaConf.merge` cannot say where a value came from, and drops a value's source text.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf

from lightning_rl.config.limits import MAX_DEPTH, MAX_VALUES
from lightning_rl.config.overrides import split_key
from lightning_rl.errors import InputError, SettingError
from lightning_rl.schema.convert import field_values

KeyPath = tuple[str, ...]
SECTIONS = ("algorithm", "network", "env", "eval", "checkpoint", "tracking", "trainer")
ABSENT: Any = object()


def child(node: Any, name: object) -> Any:
    """The entry of a dict or list whose key or index is spelt like `name`, or `ABSENT`."""
    place = _place(node, name)
    return ABSENT if place is ABSENT else node[place]


def _place(node: Any, name: object) -> Any:
    if isinstance(node, dict) and name in node:
        return name
    places = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    return next((place for place in places if str(place) == str(name)), ABSENT)


class Layers:
    """A tree of settings, built up source by source."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.sources: list[str] = []
        self._origins: dict[KeyPath, int] = {}
        self._inherited: dict[str, tuple[str, int]] = {}
        self._count = 0

    def add(self, source: str, values: Mapping[str, Any]) -> None:
        """Lay `values` on top. Its top-level keys may be dotted."""
        self.sources.append(source)
        for key, value in values.items():
            if value is not None or key not in SECTIONS:  # a heading with nothing under it
                self._set(split_key(str(key)), value)

    def source_of(self, key: str) -> str:
        """The source that set `key`, or nothing if it has its default."""
        node: Any = self.values
        path: KeyPath = ()
        for name in key.split("."):
            if child(node, name) is ABSENT:
                if isinstance(node, dict):
                    return ""
                break  # the rest of the key lies within a shorthand
            node, path = child(node, name), (*path, name)
        return self.sources[self._origins[path]] if path in self._origins else ""

    def written_for(self, key: str) -> str | None:
        """The algorithm that `algorithm.<key>` was set for, if another has since replaced it."""
        algorithm, origin = self._inherited.get(key, (None, None))
        return algorithm if origin == self._origins.get(("algorithm", key)) else None

    def _set(self, parts: list[str], value: Any) -> None:
        """Merge `value` in at a dotted key, which unlike a nested mapping can index a list."""
        parent: Any = self.values
        place, start = parts[0], 0
        node = child(parent, place)
        for index, name in enumerate(parts[1:], start=1):
            if isinstance(node, list) or (name.isdigit() and not isinstance(node, dict)):
                if child(node, name) is ABSENT:
                    has = f"has {len(node)} items" if isinstance(node, list) else "is not set"
                    raise SettingError(
                        ".".join(parts),
                        f"there is no {'.'.join(parts[: index + 1])}: the list "
                        f"{'.'.join(parts[:index])} {has}; give a whole list, or an index from 0",
                    )
                if isinstance(node, list):
                    parent, place, start = node, _place(node, name), index
            node = child(node, name)
        for name in reversed(parts[start + 1 :]):
            value = {name: value}
        path = tuple(parts[: start + 1])
        parent[place] = self._merge(child(parent, place), value, path)

    def _merge(self, old: Any, new: Any, path: KeyPath) -> Any:
        self._record(path)
        if OmegaConf.is_config(new):
            new = OmegaConf.to_container(new)
        if len(path) == 1:
            new = self._section(path[0], old, new)
        if isinstance(new, list):
            return [self._merge(ABSENT, item, (*path, str(i))) for i, item in enumerate(new)]
        if not isinstance(new, Mapping) or type(new).__module__.startswith("gymnasium."):
            return new  # a `Dict` space is a mapping, but not of settings
        if isinstance(old, str) and "init_args" in new:
            old = {"class_path": old}
        is_cleared = not new and len(path) > 1
        merged = dict(old) if isinstance(old, dict) and not is_cleared else {}
        if (previous := merged.get("class_path")) and new.get("class_path", previous) != previous:
            merged.pop("init_args", None)  # they were meant for another class
        for name, value in new.items():
            place = name if _place(merged, name) is ABSENT else _place(merged, name)
            merged[place] = self._merge(merged.get(place, ABSENT), value, (*path, str(name)))
        return merged

    def _record(self, path: KeyPath) -> None:
        self._count += 1
        if len(path) > MAX_DEPTH:
            raise InputError(f"a config may be nested at most {MAX_DEPTH} deep")
        if self._count > MAX_VALUES:
            raise InputError(f"a config may hold at most {MAX_VALUES} values")
        self._origins[path] = len(self.sources) - 1

    def _section(self, name: str, old: Any, new: Any) -> Any:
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
        if isinstance(old, dict):
            self._replace_algorithm(old, new.get("name") or new.get("class_path"))
        return new

    def _replace_algorithm(self, section: dict[str, Any], chosen: Any) -> None:
        if chosen is None:
            return
        name, class_path = section.pop("name", None), section.pop("class_path", None)
        previous = name or class_path
        if previous is not None and str(previous).lower() != str(chosen).lower():
            for key in section:
                self._inherited[key] = str(previous), self._origins["algorithm", str(key)]
