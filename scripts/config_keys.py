"""Write docs/config-keys.md from the declarations of the settings.

python scripts/config_keys.py
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from lightning_rl.algorithms.registry import class_names, find_algorithm
from lightning_rl.config import Config, read_config
from lightning_rl.plugins import Plugin
from lightning_rl.schema import to_plain
from lightning_rl.schema.convert import describe, field_types, join
from lightning_rl.schema.settings import default_of, help_of, rules_of

PAGE = Path(__file__).parents[1] / "docs" / "config-keys.md"
SECTIONS = ("env", "network", "eval", "checkpoint", "tracking")
HEAD = ["| Key | Type and limits | Default | Meaning |", "|---|---|---|---|"]
# For a class of settings that several algorithms build on. Others take their algorithm's name.
TITLES = {
    "RewardSettings": "Rewards",
    "BonusSettings": "Bonuses",
    "OnPolicySettings": "On-policy",
    "SelfPlaySettings": "Self-play",
    "OffPolicySettings": "Off-policy",
    "QSettings": "Q-learning",
    "JointActionSettings": "Joint actions",
    "CriticSettings": "Continuous control",
    "OfflineSettings": "Offline",
}
ON_RESUME = {
    "initial": "A checkpoint's weights override it",
    "fixed": "Fixed on resume",
    "weights": "Fixed on resume and with `init_from`",
}
INTRODUCTION = """\
# Config keys

Every key of a config. Counts of steps and environments are summed over all devices.
[Configuration](configuration.md) explains files, overrides and spellings.

`python scripts/config_keys.py` writes this page from the settings' dataclasses.
"""
EXTENDS = (
    "| `extends` | text or a list | | Files or presets to "
    "[inherit from](configuration.md#sources-and-their-order). |\n"
)
TRAINER_AND_ALGORITHM = """\
## `trainer`

These are the arguments of Lightning's `Trainer`: `accelerator` (by default `auto`), `devices` (by
default `1`), `num_nodes`, `callbacks` and so on. `strategy` is `auto` or a plain DDP strategy, and
[`precision`](reference/lightning.md#callbacks-and-options) is `32`, `64-true`, `bf16-mixed` or
`bf16-true`. An argument that one of our keys replaces, such as `max_steps` or `gradient_clip_val`,
is refused with the key to use instead.

One key is our own. `timeout_seconds` is [how long a rank waits](distributed.md#a-rank-that-is-lost)
for the others, and by default 1,800.

## `algorithm`

`algorithm.name` chooses a built-in algorithm, and `algorithm: ppo` is short for it.
`algorithm.class_path` names your own instead. An algorithm has the keys of each of its tables.
Where two give a default, the later wins.
"""


def page() -> str:
    lines = [INTRODUCTION, "## Top level", "", *HEAD, *rows(Config.__bases__[0], ""), EXTENDS]
    example = read_config([{"algorithm": "ppo", "env": "CartPole-v1"}]).resolve()
    for key in SECTIONS:
        lines += [f"## `{key}`", "", *HEAD, *rows(type(getattr(example, key)), key), ""]
    return "\n".join([*lines, TRAINER_AND_ALGORITHM, *algorithm_tables()]) + "\n"


def algorithm_tables() -> Iterator[str]:
    """An index, then a table for each class of settings."""
    algorithms = {name: find_algorithm(name) for name in sorted(class_names().values())}
    names = {algorithm.Settings: name for name, algorithm in algorithms.items()}
    tables: dict[str, list[str]] = {}
    yield from ["| Algorithm | Its tables | Its defaults for other sections |", "|---|---|---|"]
    for name, algorithm in algorithms.items():
        links = []
        for cls in filter(dataclasses.is_dataclass, reversed(algorithm.Settings.__mro__)):
            title = TITLES.get(cls.__name__) or names[cls]
            tables[title] = list(rows(cls, "algorithm", inherited=False))
            links.append(f"[{title}](#{title.lower().replace(' ', '-')})")
        defaults = show(algorithm.defaults) if algorithm.defaults else ""
        yield f"| `{name}` | {', '.join(links)} | {defaults} |"
    for title, table in tables.items():
        yield from ["", f"### {title}", "", *HEAD, *table]


def rows(cls: type, prefix: str, inherited: bool = True) -> Iterator[str]:
    for field in dataclasses.fields(cls):
        if field.init and (inherited or field.name in inspect.get_annotations(cls)):
            hint, key = field_types(cls)[field.name], join(prefix, field.name)
            kind = re.sub(r"'(\w+)'", r"`\1`", describe(hint)) if hint is not Any else "any"
            yield f"| `{key}` | {kind} | {default(field)} | {meaning(cls, field.name)} |"
            for member in filter(inspect.isclass, (hint, *get_args(hint))):
                if member is not Plugin and dataclasses.is_dataclass(member):
                    yield from rows(member, key)


def meaning(cls: type, name: str) -> str:
    """The setting's help, followed by its rules."""
    text, rules = help_of(cls, name), rules_of(cls, name)
    if not text:
        raise SystemExit(f"{cls.__name__}.{name} needs a docstring under it")
    notes = []
    if rules.unused:
        notes.append("No effect " + ", or ".join(condition.text for condition in rules.unused))
    if rules.resume != "allowed" and "resume" not in text:  # or the help has the finer rule
        when = f" {rules.resume_when.text}" if rules.resume_when else ""
        notes.append(ON_RESUME[rules.resume] + when)
    notes = [re.sub(r"\b(\w+\.[\w.]*\w(=\w+)?)", r"`\1`", note) for note in notes]
    return " ".join([text, *(f"{note}." for note in notes)])


def default(field: dataclasses.Field) -> str:
    value = default_of(field)
    if value is dataclasses.MISSING:
        return "required"
    return "as below" if dataclasses.is_dataclass(value) else show(value)


def show(value: Any) -> str:
    return "`" + json.dumps(to_plain(value)).replace('"', "") + "`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
