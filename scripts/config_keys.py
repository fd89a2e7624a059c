"""Write docs/config-keys.md from the settings' dataclasses and the meanings in config_keys.yaml.

python scripts/config_keys.py
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import yaml

from lightning_rl.algorithms.registry import class_names, find_algorithm
from lightning_rl.config import Config, read_config
from lightning_rl.config.merging import SECTIONS
from lightning_rl.plugins import Plugin
from lightning_rl.schema import to_plain
from lightning_rl.schema.convert import describe, field_types, join

PAGE = Path(__file__).parents[1] / "docs" / "config-keys.md"
MEANINGS = Path(__file__).with_suffix(".yaml")
HEAD = ["| Key | Type and limits | Default | Meaning |", "|---|---|---|---|"]


class Reference:
    """The page, as `text`. Each of `meanings` is taken by the key that it describes."""

    def __init__(self, meanings: dict[str, Any]) -> None:
        self.meanings = meanings
        self.unused = {(cls, name) for cls, keys in meanings["classes"].items() for name in keys}
        self.undescribed: set[str] = set()
        self.text = "\n".join(self.lines()) + "\n"

    def lines(self) -> Iterator[str]:
        yield self.meanings["introduction"]
        yield from ["## Top level", "", *HEAD, *self.rows(Config.__bases__[0], "")]
        yield self.meanings["other_rows"]
        example = read_config([{"algorithm": "ppo", "env": "CartPole-v1"}]).resolve()
        for key in sorted(SECTIONS, key=lambda key: key != "env"):
            if key not in ("algorithm", "trainer"):
                rows = self.rows(type(getattr(example, key)), key)
                yield from [f"## `{key}`", "", *HEAD, *rows, ""]
        yield self.meanings["trainer_and_algorithm"]
        yield from self.algorithms()

    def algorithms(self) -> Iterator[str]:
        """An index, then a table for each class of settings."""
        algorithms = {name: find_algorithm(name) for name in sorted(class_names().values())}
        names = {algorithm.Settings: name for name, algorithm in algorithms.items()}
        tables: dict[str, list[str]] = {}
        yield from ["| Algorithm | Its tables | Its defaults for other sections |", "|---|---|---|"]
        for name, algorithm in algorithms.items():
            links = []
            for cls in filter(dataclasses.is_dataclass, reversed(algorithm.Settings.__mro__)):
                title = self.meanings["titles"].get(cls.__name__) or names[cls]
                tables[title] = list(self.rows(cls, "algorithm", inherited=False))
                links.append(f"[{title}](#{title.lower().replace(' ', '-')})")
            defaults = show(algorithm.defaults) if algorithm.defaults else ""
            yield f"| `{name}` | {', '.join(links)} | {defaults} |"
        for title, rows in tables.items():
            yield from ["", f"### {title}", "", *HEAD, *rows]

    def rows(self, cls: type, prefix: str, inherited: bool = True) -> Iterator[str]:
        for field in dataclasses.fields(cls):
            if field.init and (inherited or field.name in inspect.get_annotations(cls)):
                hint, key = field_types(cls)[field.name], join(prefix, field.name)
                kind = re.sub(r"'(\w+)'", r"`\1`", describe(hint)) if hint is not Any else "any"
                yield f"| `{key}` | {kind} | {default(field)} | {self.meaning(cls, field.name)} |"
                for member in filter(inspect.isclass, (hint, *get_args(hint))):
                    if member is not Plugin and dataclasses.is_dataclass(member):
                        yield from self.rows(member, key)

    def meaning(self, cls: type, name: str) -> str:
        """A subclass that only changes a default needs no meaning of its own."""
        for owner in cls.__mro__:
            if text := self.meanings["classes"].get(owner.__name__, {}).get(name):
                self.unused.discard((owner.__name__, name))
                return text
        self.undescribed.add(f"{cls.__name__}.{name}")
        return ""


def default(field: dataclasses.Field) -> str:
    if field.default_factory is not dataclasses.MISSING:
        value = field.default_factory()
        return "as below" if dataclasses.is_dataclass(value) else show(value)
    return "required" if field.default is dataclasses.MISSING else show(field.default)


def show(value: Any) -> str:
    return "`" + json.dumps(to_plain(value)).replace('"', "") + "`"


def reference() -> Reference:
    return Reference(yaml.safe_load(MEANINGS.read_bytes()))


if __name__ == "__main__":
    page = reference()
    PAGE.write_text(page.text, encoding="utf-8")
    if page.undescribed:
        raise SystemExit(f"{MEANINGS} needs a meaning for {', '.join(sorted(page.undescribed))}")
