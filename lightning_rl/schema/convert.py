"""Converting config values to typed settings, and settings back to plain data.

Pydantic validates each single value and each constraint. Sections, lists and unions are followed
here with their dotted key, so that every message can name it.
"""

import dataclasses
import functools
import os
import reprlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import Field, InstanceOf, TypeAdapter, ValidationError

from lightning_rl.errors import SettingError, suggestion
from lightning_rl.schema import scalars
from lightning_rl.schema.masking import MASK
from lightning_rl.schema.objects import pack
from lightning_rl.schema.other_names import equivalent_key
from lightning_rl.schema.ranges import Range
from lightning_rl.schema.scalars import Reference, TypeMismatch, Unquoted, from_numpy

T = TypeVar("T")

# The metadata of a field that is passed to the user's code, and so must be stored with its types.
ARGUMENTS = {"holds": "arguments"}

_SCALAR_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_BY_ISINSTANCE = InstanceOf()  # one object, so that `_adapter` finds its types in the cache


class UnknownKeyError(SettingError):
    """A key that its section does not have."""


class MaskedError(SettingError):
    """A value that was masked when it was recorded, and has not been given again."""


def parse(cls: type[T], values: object, key: str = "") -> T:
    """Build and check a dataclass of settings.

    Args:
        cls: The dataclass. Its `__post_init__` may raise `SettingError` for one of its fields.
        values: A mapping, an instance of `cls`, `None` for the defaults, or any other value that
            the class method `cls.from_shorthand` accepts.
        key: The dotted key of `values` in the config, for messages.

    Returns:
        The settings, with defaults filled in.

    Raises:
        SettingError: A key is unknown or missing, or its value is invalid.
    """
    return convert(cls, values, key)


def convert(hint: Any, value: object, key: str) -> Any:
    """Convert one value to a type.

    Args:
        hint: A type annotation, such as `PositiveInt | None`.
        value: The value from a config or from Python.
        key: The dotted key of `value` in the config, for messages.

    Returns:
        The value as that type.

    Raises:
        SettingError: The value does not fit the type, or was masked when it was recorded.
    """
    if isinstance(value, str) and MASK in value:
        if value.startswith(MASK + "${"):
            advice = f"it comes from {value.removeprefix(MASK)}; set that, or give {key}=VALUE"
        else:
            advice = f"it holds a secret; give it again, as {key}=VALUE"
        raise MaskedError(key, f"{key} was not recorded, since {advice}")
    try:
        return _convert(hint, from_numpy(value), key)
    except TypeMismatch as mismatch:
        problem = "; ".join([f"must be {describe(hint)}, not {_show(value)}", *mismatch.args])
    if isinstance(value, str):
        problem += suggestion(value, choices(hint))
    raise SettingError(key, f"{key or 'the config'} {problem}")


def to_plain(obj: Any) -> Any:
    """`obj` as dicts, lists and scalars only, fit for YAML and for `weights_only` checkpoints."""
    obj = from_numpy(obj)
    if obj is None or type(obj) in _SCALAR_NAMES:
        return obj
    if isinstance(obj, str | os.PathLike):
        return str(obj)
    if dataclasses.is_dataclass(obj) and not isinstance(obj, type):
        exact = {f.name for f in dataclasses.fields(obj) if ARGUMENTS.items() <= f.metadata.items()}
        return {
            name: pack(value) if name in exact else to_plain(value)
            for name, value in field_values(obj).items()
        }
    if isinstance(obj, Mapping):
        return {
            repr(name) if isinstance(name, tuple) else to_plain(name): to_plain(value)
            for name, value in obj.items()
        }
    if isinstance(obj, list | tuple):
        return [to_plain(item) for item in obj]
    return str(Reference.to(obj)) if callable(obj) else repr(obj)


@functools.cache
def field_types(cls: Any) -> dict[str, Any]:
    """The annotation of each setting of a dataclass."""
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}


def field_values(obj: Any) -> dict[str, Any]:
    """The value of each setting of a dataclass instance, not copied."""
    return {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj) if field.init}


def known_keys(cls: Any, key: str = "") -> list[str]:
    """The dotted key of every setting of `cls` and of its sections."""
    keys = []
    for name, hint in field_types(cls).items():
        keys.append(join(key, name))
        if dataclasses.is_dataclass(hint):
            keys += known_keys(hint, join(key, name))
    return keys


def unknown_key(key: str, known: Collection[str]) -> UnknownKeyError:
    """The error for `key`, suggesting the `known` dotted key of that meaning, or the nearest."""
    meant = equivalent_key(key, known)
    if meant:
        return UnknownKeyError(key, f"unknown key '{key}' (did you mean '{meant}'?)")
    section, _, name = key.rpartition(".")
    places = [other.rpartition(".") for other in known]
    siblings = [last for parent, _, last in places if parent == section]
    elsewhere = ["".join(place) for place in places if place[2] == name and place[0] != section]
    advice = f" (did you mean '{elsewhere[0]}'?)" if elsewhere else suggestion(name, siblings)
    if not advice and siblings:
        advice = f"; {section or 'the top level'} has {', '.join(siblings)}"
    return UnknownKeyError(key, f"unknown key '{key}'{advice}")


def join(key: str, name: object) -> str:
    """The dotted key of `name` within `key`, which is empty at the top level."""
    return f"{key}.{name}" if key else str(name)


def describe(hint: Any) -> str:
    """A type as messages and the key reference word it, such as `a number > 0 or null`."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return " ".join([describe(args[0]), *(str(r) for r in args[1:] if isinstance(r, Range))])
    if origin in (Union, UnionType):
        return " or ".join(describe(member) for member in args)
    if origin is Literal:
        return " or ".join(repr(choice) for choice in args)
    if origin is tuple and ... not in args:
        return f"a list of {len(args)} items"
    if origin in (list, tuple) and args:
        return f"a list (each item {describe(args[0])})"
    if origin is dict or dataclasses.is_dataclass(hint):
        return getattr(hint, "described_as", "a mapping of keys to values")
    names = _SCALAR_NAMES | {NoneType: "null", Any: "an unambiguous value"}
    return names.get(hint, f"a {hint}")


def _convert(hint: Any, value: Any, key: str) -> Any:
    """Raises `TypeMismatch` about `value` itself, and `SettingError` about a key within it."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        has_own_constraints = not all(isinstance(note, Range | str) for note in args[1:])
        return _validate(hint, _convert(args[0], value, key), explain=has_own_constraints)
    if origin in (Union, UnionType):
        return _to_union(args, value, key)
    if origin is Literal:
        return _validate(hint, scalars.to_choice(args, value))
    if origin in (list, tuple) and args:
        return origin(_to_items(origin, args, value, key))
    if origin is dict and args:
        entries = {} if value is None else _validate(dict, value)
        return {
            convert(args[0], name, join(key, name)): convert(args[1], item, join(key, name))
            for name, item in entries.items()
        }
    if dataclasses.is_dataclass(hint):
        return _to_section(hint, value, key)
    if hint is Any:
        return _to_untyped(value, key)
    if hint in scalars.PYDANTIC_TYPES:
        return _validate(scalars.PYDANTIC_TYPES[hint], value)
    return _validate(Annotated[origin or hint, _BY_ISINSTANCE], value)


def _validate(hint: Any, value: object, explain: bool = False) -> Any:
    """Validate with pydantic. With `explain`, its message is added to ours."""
    try:
        return _adapter(hint).validate_python([value])[0]
    except ValidationError as error:
        first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, TypeMismatch):
        raise cause
    raise TypeMismatch(first["msg"]) if explain else TypeMismatch


@functools.cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    if get_origin(hint) is Annotated:
        notes = [Field(**vars(x)) if isinstance(x, Range) else x for x in hint.__metadata__]
        hint = Annotated[hint.__origin__, *notes]
    # In a list, since pydantic refuses a config for a bare dataclass.
    return TypeAdapter(list[hint], config={"arbitrary_types_allowed": True})


def _to_union(members: tuple[Any, ...], value: object, key: str) -> object:
    """Try listed choices, then null, then the value's own type. Text fits anything, so is last."""
    try:
        own_type = type(scalars.infer(value) if isinstance(value, Unquoted) else value)
    except TypeMismatch:
        own_type = float

    def rank(member: Any) -> tuple[bool, ...]:
        base = get_args(member)[0] if get_origin(member) is Annotated else member
        kind = get_origin(base) or base
        return kind is not Literal, kind is not NoneType, kind is not own_type, kind is str

    errors = []
    for member in sorted(members, key=rank):
        try:
            return _convert(member, value, key)
        except (SettingError, TypeMismatch) as error:
            errors.append(error)
    # The most specific error is one about an inner key, and next one with advice.
    raise max(errors, key=lambda error: (isinstance(error, SettingError), bool(error.args)))


def _to_items(kind: type, hints: tuple[Any, ...], value: object, key: str) -> list[object]:
    """Unless the number of items is fixed, a single item needs no brackets."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if kind is list or hints[-1] is ...:
        if value is None:
            raise TypeMismatch("write [] for an empty list")
        if not isinstance(value, list | tuple):
            return [_convert(hints[0], value, key)]
        hints = hints[:1] * len(value)
    items = _validate(list, value)
    if len(items) != len(hints):
        raise TypeMismatch
    return [convert(hints[index], item, join(key, index)) for index, item in enumerate(items)]


def _to_section(cls: Any, value: Any, key: str) -> object:
    if value is not None and not isinstance(value, Mapping | cls):
        if not hasattr(cls, "from_shorthand"):
            raise TypeMismatch
        with _section_errors(cls, key):
            value = cls.from_shorthand(str(value) if isinstance(value, Unquoted) else value)
    if isinstance(value, cls):
        cls, value = type(value), field_values(value)
    given, hints = value or {}, field_types(cls)
    for name in given:
        if name not in hints:
            raise unknown_key(join(key, name), known_keys(cls, key))
    for field in dataclasses.fields(cls):
        is_required = field.init and field.default is MISSING and field.default_factory is MISSING
        if is_required and field.name not in given:
            raise SettingError(join(key, field.name), f"{join(key, field.name)} is required")
    arguments = {name: convert(hints[name], item, join(key, name)) for name, item in given.items()}
    with _section_errors(cls, key):
        return cls(**arguments)


@contextmanager
def _section_errors(cls: Any, key: str) -> Iterator[None]:
    """Attribute an error of the section's own code to the key that it names, or to the section."""
    try:
        yield
    except TypeMismatch:
        raise
    except (ValueError, AssertionError) as error:
        name = getattr(error, "key", None)
        full_key = join(key, name) if name in field_types(cls) else name or key
        raise SettingError(full_key, str(error)) from None


def _to_untyped(value: Any, key: str) -> object:
    """Infer the type of each unquoted value, also within dicts, lists and tuples."""
    if type(value) in (dict, list, tuple):
        hint = dict[Any, Any] if type(value) is dict else list[Any]
        return type(value)(_convert(hint, value, key))
    try:
        return scalars.infer(value) if isinstance(value, Unquoted) else value
    except TypeMismatch as mismatch:
        raise TypeMismatch(*mismatch.args, "put it in quotes if it is text") from None


def choices(hint: Any) -> list[str]:
    """The texts that a type lists in a `Literal`."""
    if get_origin(hint) is Literal:
        return [choice for choice in get_args(hint) if isinstance(choice, str)]
    return [choice for member in get_args(hint) for choice in choices(member)]


def _show(value: Any) -> str:
    if isinstance(value, str):
        return repr(value[:80] + "..." * (len(value) > 80))
    return "empty" if value is None else reprlib.repr(to_plain(value))
