"""Mappings to checked dataclasses, and back."""

import dataclasses
import functools
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from lightning_rl.errors import InputError, SettingError, suggestion
from lightning_rl.schema import scalars
from lightning_rl.schema.objects import pack
from lightning_rl.schema.ranges import Range
from lightning_rl.schema.scalars import Mismatch, Reference, Unquoted

T = TypeVar("T")

# The metadata of a field that is passed to the user's code, and so must be stored with its types.
ARGUMENTS = {"holds": "arguments"}

_SCALARS: dict[Any, tuple[Callable[[Any], Any], str]] = {
    int: (scalars.to_int, "a whole number"),
    float: (scalars.to_float, "a number"),
    bool: (scalars.to_bool, "true or false"),
    str: (scalars.to_str, "text"),
}


class UnknownKeyError(SettingError):
    """A key that its section does not have."""


def parse(cls: type[T], values: Any, key: str = "") -> T:
    """A checked `cls` from a mapping, an instance, a shorthand, or `None` for the defaults.

    `key` is where `values` sits in the config, for messages.
    """
    return convert(cls, {} if values is None else values, key)


def convert(hint: Any, value: Any, key: str) -> Any:
    """`value` as the type `hint`, or a `SettingError` about `key`."""
    try:
        return _convert(hint, scalars.native(value), key)
    except Mismatch as mismatch:
        advice = "".join(f"; {text}" for text in mismatch.args)
        if isinstance(value, str):
            advice += suggestion(value, [c for c in _choices(hint) if isinstance(c, str)])
        message = f"{key or 'the config'} must be {describe(hint)}, not {_show(value)}{advice}"
        raise SettingError(key, message) from None


def to_plain(obj: Any) -> Any:
    """`obj` as dicts, lists and scalars only, fit for YAML and for `weights_only` checkpoints."""
    obj = scalars.native(obj)
    if obj is None or type(obj) in _SCALARS:
        return obj
    if isinstance(obj, str | os.PathLike):
        return str(obj)
    if dataclasses.is_dataclass(obj) and not isinstance(obj, type):
        exact = {field.name for field in dataclasses.fields(obj) if field.metadata == ARGUMENTS}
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


def known_keys(cls: Any, key: str = "") -> list[str]:
    """The dotted key of every setting of `cls` and of its sections."""
    keys = []
    for name, hint in field_types(cls).items():
        keys.append(join(key, name))
        if dataclasses.is_dataclass(hint):
            keys += known_keys(hint, join(key, name))
    return keys


def unknown_key(key: str, known: Iterable[str]) -> UnknownKeyError:
    """The error for `key`, suggesting the nearest of the `known` dotted keys."""
    section, _, name = key.rpartition(".")
    places = [other.rpartition(".") for other in known]
    siblings = [last for parent, _, last in places if parent == section]
    elsewhere = ["".join(place) for place in places if place[2] == name and place[0] != section]
    advice = f" (did you mean '{elsewhere[0]}'?)" if elsewhere else suggestion(name, siblings)
    if not advice and siblings:
        advice = f"; {section or 'the top level'} has {', '.join(siblings)}"
    return UnknownKeyError(key, f"unknown key '{key}'{advice}")


def join(key: str, name: object) -> str:
    return f"{key}.{name}" if key else str(name)


def describe(hint: Any) -> str:
    """A type in a user's words."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return " ".join([describe(args[0]), *(str(r) for r in args[1:] if isinstance(r, Range))])
    if origin in (Union, UnionType):
        return " or ".join(describe(member) for member in args)
    if origin is Literal:
        return " or ".join(repr(choice) for choice in args)
    if origin is tuple and args[-1] is not ...:
        return f"a list of {len(args)} items"
    if origin in (list, tuple):
        return f"a list (each item {describe(args[0])})"
    if hint in _SCALARS:
        return _SCALARS[hint][1]
    if origin is dict or dataclasses.is_dataclass(hint):
        return getattr(hint, "described_as", "a mapping of keys to values")
    return {NoneType: "null", Any: "an unambiguous value"}.get(hint, f"a {hint}")


def _convert(hint: Any, value: Any, key: str) -> Any:
    origin, args = get_origin(hint), get_args(hint)
    if hint is Any:
        return _untyped(value, key)
    if hint in _SCALARS:
        return _SCALARS[hint][0](value)
    if origin is Annotated:
        result = _convert(args[0], value, key)
        if isinstance(result, int | float) and any(
            isinstance(bounds, Range) and result not in bounds for bounds in args[1:]
        ):
            raise Mismatch
        return result
    if origin in (Union, UnionType):
        return _union(args, value, key)
    if origin is Literal:
        return _literal(args, value)
    if origin in (list, tuple):
        return origin(_items(origin, args, value, key))
    if origin is dict:
        if not isinstance(value, Mapping | None):
            raise Mismatch
        return {
            convert(args[0], name, key): convert(args[1], item, join(key, name))
            for name, item in (value or {}).items()
        }
    if dataclasses.is_dataclass(hint):
        return _dataclass(hint, value, key)
    if isinstance(value, origin or hint):
        return value
    raise Mismatch


def _untyped(value: Any, key: str) -> Any:
    if isinstance(value, Unquoted):
        try:
            return scalars.infer(value)
        except Mismatch as mismatch:
            raise Mismatch(*mismatch.args, "put it in quotes if it is text") from None
    if type(value) is dict:
        return _convert(dict[Any, Any], value, key)
    if type(value) in (list, tuple):
        return type(value)(_items(list, (Any,), value, key))
    return value


def _union(members: tuple[Any, ...], value: Any, key: str) -> Any:
    is_null = value is None or (isinstance(value, Unquoted) and value.lower() in ("none", "null"))
    if is_null and NoneType in members and (value is None or not _is_choice(members, value)):
        return None
    try:
        natural = type(scalars.infer(value) if isinstance(value, Unquoted) else value)
    except Mismatch:
        natural = float

    def preference(member: Any) -> tuple[bool, bool, bool]:
        """Listed choices first, then the value's own type; text, which takes anything, last."""
        base = get_args(member)[0] if get_origin(member) is Annotated else member
        return (
            get_origin(base) is not Literal,
            (get_origin(base) or base) is not natural,
            base is str,
        )

    advice: tuple[str, ...] = ()
    for member in sorted(members, key=preference):
        try:
            return _convert(member, value, key)
        except Mismatch as mismatch:
            advice = advice or mismatch.args
    raise Mismatch(*advice)


def _choices(hint: Any) -> list[Any]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for member in get_args(hint) for choice in _choices(member)]


def _is_choice(members: tuple[Any, ...], text: str) -> bool:
    return any(text.lower() in _choices(member) for member in members)


def _literal(choices: tuple[Any, ...], value: Any) -> Any:
    for choice in choices:
        if str(choice).lower() == str(value).strip().lower() and value is not None:
            return choice
    raise Mismatch


def _items(origin: type, args: tuple[Any, ...], value: Any, key: str) -> list[Any]:
    if type(value).__module__ == "numpy":
        value = value.tolist()
    is_list = isinstance(value, list | tuple)
    if origin is tuple and args[-1] is not ...:
        if not is_list or len(value) != len(args):
            raise Mismatch
    elif is_list:
        args = (args[0],) * len(value)
    elif value is None:
        raise Mismatch("write [] for an empty list")
    else:
        return [_convert(args[0], value, key)]
    return [convert(args[i], item, join(key, i)) for i, item in enumerate(value)]


def _dataclass(cls: Any, value: Any, key: str) -> Any:
    if value is not None and not isinstance(value, Mapping | cls):
        if not hasattr(cls, "from_shorthand"):
            raise Mismatch
        value = cls.from_shorthand(str(value) if isinstance(value, Unquoted) else value)
    if isinstance(value, cls):
        cls, value = type(value), field_values(value)
    types, given = field_types(cls), value or {}
    for name in given:
        if name not in types:
            raise unknown_key(join(key, name), known_keys(cls, key))
    for field in dataclasses.fields(cls):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.init and field.name not in given:
            raise SettingError(join(key, field.name), f"{join(key, field.name)} is required")
    arguments = {str(n): convert(types[n], item, join(key, n)) for n, item in given.items()}
    try:
        return cls(**arguments)
    except SettingError as error:
        is_relative = error.key in types
        raise SettingError(join(key, error.key) if is_relative else error.key, str(error)) from None
    except InputError as error:
        raise SettingError(key, str(error)) from None


def field_values(obj: Any) -> dict[str, Any]:
    return {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj) if field.init}


def _show(value: Any) -> str:
    if value is None:
        return "empty"
    if isinstance(value, str):
        return repr(value[:80] + "..." * (len(value) > 80))
    return reprlib.repr(to_plain(value))
