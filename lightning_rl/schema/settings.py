'''Declaring a setting once: its type, default, help, when it applies and whether it may change.

A setting is a field of a frozen dataclass. Its help is the docstring under it, and `setting` adds
the rules. The key reference, the warnings about unused keys, the checks on resume and the
signatures of the algorithms are all made from these declarations.

    her_ratio: Fraction = setting(0.8, unused=Condition("without her", lambda run: ...))
    """The share of replayed transitions that get a new goal."""

A subclass that only changes a default inherits the help and the rules.
'''

import ast
import copy
import dataclasses
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass
from functools import cache, partial
from typing import Any, Literal, NamedTuple, get_args

from lightning_rl.schema.convert import join

Resume = Literal["allowed", "initial", "fixed", "weights"]
_RULES = "rules"


class Condition(NamedTuple):
    """A fact about a run, in words that can follow "has no effect", and as a test of the run."""

    text: str
    holds: Callable[[Any], Any]


@dataclass(frozen=True)
class Rules:
    """The arguments of `setting`."""

    unused: tuple[Condition, ...] = ()
    resume: Resume = "allowed"
    resume_when: Condition | None = None
    compare_by: Callable[[Any], object] | None = None
    initializes: str | None = None


def setting(
    default: object,
    *,
    unused: Condition | Sequence[Condition] = (),
    resume: Resume = "allowed",
    resume_when: Condition | None = None,
    compare_by: Callable[[Any], object] | None = None,
    initializes: str | None = None,
    metadata: Mapping[str, object] | None = None,
) -> Any:
    """Declare a dataclass field with rules.

    Args:
        default: The default value. A list or dict is copied for each instance.
        unused: When the run does not read the setting. A value other than the default then draws
            a warning. Each test is given the `Algorithm`.
        resume: What a change from a checkpoint's value does. `allowed`: it takes effect.
            `initial`: nothing, since it is the first value of something learned. `fixed`: a resume
            is refused. `weights`: the weights depend on it, so `init_from` is refused too.
        resume_when: Limits `resume` to the runs for which this holds.
        compare_by: A function of the plain value. Values with equal results count as unchanged.
        initializes: The end of the name of a parameter that starts from this setting. `init_from`
            leaves that parameter out if the setting has changed.
        metadata: Further metadata for the field.
    """
    if resume not in get_args(Resume):
        raise ValueError(f"resume must be one of {get_args(Resume)}, not {resume!r}")
    conditions = (unused,) if isinstance(unused, Condition) else tuple(unused)
    rules = Rules(conditions, resume, resume_when, compare_by, initializes)
    metadata = {**(metadata or {}), _RULES: rules}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=partial(copy.deepcopy, default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def default_of(field: dataclasses.Field) -> Any:
    """A field's default value, or `MISSING`."""
    return field.default if field.default_factory is MISSING else field.default_factory()


def rules_of(cls: type, name: str) -> Rules:
    """The rules of a setting, from the nearest class that declares any."""
    fields = (vars(owner).get("__dataclass_fields__", {}).get(name) for owner in cls.__mro__)
    return next((x.metadata[_RULES] for x in fields if x and _RULES in x.metadata), Rules())


def help_of(cls: type, name: str) -> str:
    """The docstring under a setting, on one line, from the nearest class that has one."""
    keys = ((owner.__module__, f"{owner.__qualname__}.{name}") for owner in cls.__mro__)
    return next(filter(None, (_docstrings(module).get(key) for module, key in keys)), "")


@cache
def _docstrings(module: str) -> dict[str, str]:
    """The docstring under each annotated attribute in the module, by its qualified name."""
    try:
        return dict(_find_docstrings(ast.parse(inspect.getsource(sys.modules[module])).body, ""))
    except (KeyError, OSError, TypeError):  # a built-in module, or a notebook
        return {}


def _find_docstrings(body: list[ast.stmt], prefix: str) -> Iterator[tuple[str, str]]:
    for pair in itertools.zip_longest(body, body[1:]):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield prefix + name, " ".join(text.split())
            case ast.ClassDef(name=name, body=inner), _:
                yield from _find_docstrings(inner, f"{prefix}{name}.")


class Setting(NamedTuple):
    """One setting of a run: its dotted key, its value and default, and its rules."""

    key: str
    value: Any
    default: Any
    rules: Rules

    def why_unused(self, run: object) -> str | None:
        """The text of the first condition under which `run` does not read the setting."""
        return next((x.text for x in self.rules.unused if x.holds(run)), None)


def walk(section: Any, key: str, run: object) -> Iterator[Setting]:
    """Every setting of the dataclass at `key`, and of the subsections that `run` uses."""
    for field in dataclasses.fields(section):
        value, rules = getattr(section, field.name), rules_of(type(section), field.name)
        found = Setting(join(key, field.name), value, default_of(field), rules)
        yield found
        is_section = dataclasses.is_dataclass(value) and not isinstance(value, type)
        if is_section and value and not found.why_unused(run):
            yield from walk(value, found.key, run)
