"""Values to checked settings: pydantic's validators, with our spellings and messages.

The schemas are those of pydantic's core, as its `TypeAdapter` adds 0.2 s to the start of a run.
"""

import dataclasses
import functools
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from lightning_rl.errors import SettingError, suggestion
from lightning_rl.schema import scalars
from lightning_rl.schema.objects import pack
from lightning_rl.schema.ranges import Range
from lightning_rl.schema.scalars import Mismatch, Reference, Unquoted, native

T = TypeVar("T")

# The metadata of a field that is passed to the user's code, and so must be stored with its types.
ARGUMENTS = {"holds": "arguments"}

_SCALARS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_before = core.no_info_before_validator_function
_plain = core.no_info_plain_validator_function
_wrap = core.no_info_wrap_validator_function
_MEMBER = "[member]"  # stands for a member of a union in the location of an error


class UnknownKeyError(SettingError):
    """A key that its section does not have."""


class _Refusal(ValueError):
    """Holds a function from a key to its `SettingError`, as only pydantic knows the key."""


def parse(cls: type[T], values: Any, key: str = "") -> T:
    """A checked `cls` from a mapping, an instance, a shorthand, or `None` for the defaults.

    `key` is where `values` sits in the config, for messages.
    """
    return convert(cls, values, key)


def convert(hint: Any, value: Any, key: str) -> Any:
    """`value` as the type `hint`, or a `SettingError` about `key`."""
    try:
        return SchemaValidator(_setting(hint)).validate_python(value)
    except ValidationError as error:
        (location, refusal), *_ = _causes(error, _Refusal)
    names = [name for name in location if name not in (_MEMBER, "[key]")]
    raise refusal.args[0](functools.reduce(join, names, key))


def to_plain(obj: Any) -> Any:
    """`obj` as dicts, lists and scalars only, fit for YAML and for `weights_only` checkpoints."""
    obj = native(obj)
    if obj is None or type(obj) in _SCALARS:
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
    return {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj) if field.init}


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
    if origin is tuple and ... not in args:
        return f"a list of {len(args)} items"
    if origin in (list, tuple) and args:
        return f"a list (each item {describe(args[0])})"
    if origin is dict or dataclasses.is_dataclass(hint):
        return getattr(hint, "described_as", "a mapping of keys to values")
    return (_SCALARS | {NoneType: "null", Any: "an unambiguous value"}).get(hint, f"a {hint}")


def _causes(error: ValidationError, kind: type[Exception]) -> list[tuple[Any, Any]]:
    """The exceptions of this kind that our validators raised, each with its location."""
    causes = [(line["loc"], line.get("ctx", {}).get("error")) for line in error.errors()]
    return [(location, cause) for location, cause in causes if isinstance(cause, kind)]


def _setting(hint: Any) -> CoreSchema:
    """The schema of one key or item, which refuses in our words."""

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(native(value))
        except ValidationError as error:
            if _causes(error, _Refusal):  # of a key within this one
                raise
            advice = next((x.args for _, x in _causes(error, Mismatch) if x.args), ())
        problem = "; ".join([f"must be {describe(hint)}, not {_show(value)}", *advice])
        problem += suggestion(value, _choices(hint)) if isinstance(value, str) else ""
        raise _Refusal(lambda key: _about(key, problem))

    return _wrap(validate, _schema(hint))


def _schema(hint: Any, **bounds: Any) -> CoreSchema:
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        for ends in (vars(x) for x in args[1:] if isinstance(x, Range)):
            bounds |= {sign: end for sign, end in ends.items() if end is not None}
        if all(isinstance(x, Range | str) for x in args[1:]):
            return _schema(args[0], **bounds)
        return core.chain_schema([_schema(args[0], **bounds), _plain(_constraints(hint))])
    if origin in (Union, UnionType):
        return _union({member: _schema(member, **bounds) for member in args})
    if origin is Literal:
        return _before(functools.partial(scalars.to_choice, args), core.literal_schema(list(args)))
    if origin in (list, tuple) and args:
        return _list(origin, args)
    if origin is dict and args:
        mapping = core.dict_schema(_setting(args[0]), _setting(args[1]))
        return _before(lambda value: {} if value is None else value, mapping)
    if dataclasses.is_dataclass(hint):
        return _plain(functools.partial(_section, hint))
    if hint is float:
        return _before(scalars.to_number, core.float_schema(**bounds))
    if hint is int:
        steps: list[Any] = [core.decimal_schema(allow_inf_nan=True, **bounds), core.int_schema()]
        return _before(scalars.to_number, core.chain_schema(steps))
    return _OTHERS.get(hint) or core.is_instance_schema(origin or hint)


def _constraints(hint: Any) -> Callable[[Any], Any]:
    """A check of pydantic's own annotations, such as `Field(multiple_of=8)`."""
    from pydantic import TypeAdapter

    adapter = TypeAdapter(tuple[hint], config={"arbitrary_types_allowed": True})

    def validate(value: Any) -> Any:
        try:
            return adapter.validate_python([value])[0]
        except ValidationError as error:
            raise Mismatch(error.errors()[0]["msg"]) from None

    return validate


def _union(members: dict[Any, CoreSchema]) -> CoreSchema:
    def validate(value: Any) -> Any:
        try:
            natural = type(scalars.infer(value) if isinstance(value, Unquoted) else value)
        except Mismatch:
            natural = float

        def preference(member: Any) -> tuple[bool, ...]:
            """Listed choices, null, the value's own type; text, which takes anything, last."""
            base = get_args(member)[0] if get_origin(member) is Annotated else member
            kind = get_origin(base) or base
            return kind is not Literal, kind is not NoneType, kind is not natural, kind is str

        ranked: Any = [(members[member], _MEMBER) for member in sorted(members, key=preference)]
        schema = core.union_schema(ranked, mode="left_to_right")
        return SchemaValidator(schema).validate_python(value)

    return _plain(validate)


def _list(kind: type, args: tuple[Any, ...]) -> CoreSchema:
    """Unless the number of items is fixed, one alone needs no brackets."""
    is_fixed = kind is tuple and args[-1] is not ...

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        value = value.tolist() if type(value).__module__ == "numpy" else value
        if isinstance(value, list | tuple) or is_fixed:
            return kind(handler(value))
        if value is None:
            raise Mismatch("write [] for an empty list")
        return kind([SchemaValidator(_schema(args[0])).validate_python(value)])

    items = [_setting(hint) for hint in args if hint is not ...]
    return _wrap(validate, core.tuple_schema(items, variadic_item_index=None if is_fixed else 0))


def _section(cls: Any, value: Any) -> Any:
    if value is not None and not isinstance(value, Mapping | cls):
        if not hasattr(cls, "from_shorthand"):
            raise Mismatch
        value = _call(cls, cls.from_shorthand, str(value) if isinstance(value, Unquoted) else value)
    if isinstance(value, cls):
        cls, value = type(value), field_values(value)
    try:
        arguments = _arguments(cls).validate_python(value or {})
    except ValidationError as error:
        names = {line["type"]: line["loc"][0] for line in reversed(error.errors())}
        if (name := names.get("extra_forbidden", names.get("invalid_key"))) is not None:
            raise _Refusal(lambda key: unknown_key(join(key, name), known_keys(cls, key))) from None
        if name := names.get("missing"):
            raise _Refusal(lambda key: _about(join(key, name), "is required")) from None
        raise
    return _call(cls, cls, **arguments)


@functools.cache
def _arguments(cls: Any) -> SchemaValidator:
    required = {f.name for f in dataclasses.fields(cls) if f.default is f.default_factory}
    settings = {
        name: core.typed_dict_field(_setting(hint), required=name in required)
        for name, hint in field_types(cls).items()
    }
    return SchemaValidator(core.typed_dict_schema(settings, extra_behavior="forbid"))


def _call(cls: Any, make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a section's own code, whose errors are about it or about a key that they name."""
    try:
        return make(*args, **kwargs)
    except Mismatch:
        raise
    except (ValueError, AssertionError) as error:
        name, message = getattr(error, "key", None), str(error)
    if name in field_types(cls):
        raise _Refusal(lambda key: SettingError(join(key, name), message))
    raise _Refusal(lambda key: SettingError(name or key, message))


def _about(key: str, problem: str) -> SettingError:
    return SettingError(key, f"{key or 'the config'} {problem}")


def _untyped(value: Any) -> Any:
    if type(value) in (dict, list, tuple):
        hint = dict[Any, Any] if type(value) is dict else list[Any]
        return type(value)(SchemaValidator(_schema(hint)).validate_python(value))
    try:
        return scalars.infer(value) if isinstance(value, Unquoted) else value
    except Mismatch as mismatch:
        raise Mismatch(*mismatch.args, "put it in quotes if it is text") from None


_OTHERS: dict[Any, CoreSchema] = {
    Any: _plain(_untyped),
    NoneType: _before(scalars.to_null, core.none_schema()),
    bool: _before(lambda x: x.strip() if isinstance(x, str) else x, core.bool_schema()),
    str: _plain(scalars.to_text),
}


def _choices(hint: Any) -> list[str]:
    if get_origin(hint) is Literal:
        return [choice for choice in get_args(hint) if isinstance(choice, str)]
    return [choice for member in get_args(hint) for choice in _choices(member)]


def _show(value: Any) -> str:
    if isinstance(value, str):
        return repr(value[:80] + "..." * (len(value) > 80))
    return "empty" if value is None else reprlib.repr(to_plain(value))
