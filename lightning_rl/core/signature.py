"""An algorithm's settings as constructor arguments: their checks, signature and docstring."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterable
from typing import Any, TypeVar, get_type_hints

from lightning_rl.core.evaluation import EvalConfig
from lightning_rl.envs.config import EnvConfig
from lightning_rl.errors import InputError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.schema.convert import field_types, known_keys, unknown_key
from lightning_rl.schema.settings import default_of, help_of

C = TypeVar("C", bound=type)


class SettingsSignature:
    """An algorithm class's `__signature__`: its constructor's, with `**settings` spelled out."""

    def __get__(self, instance: object, cls: Any) -> inspect.Signature | None:
        if instance is not None or not hasattr(cls, "Settings"):
            return None
        named: dict[str, inspect.Parameter] = {}
        for owner in (x for x in cls.__mro__ if "__init__" in vars(x)):
            # Follow `**arguments` up the constructors, to the one that takes the settings.
            _, *parameters = inspect.signature(owner.__init__).parameters.values()
            if not parameters or parameters[-1].kind is not inspect.Parameter.VAR_KEYWORD:
                return None
            if any(x.kind is inspect.Parameter.VAR_POSITIONAL for x in parameters):
                return None
            for parameter in parameters[:-1]:
                is_nearest = owner.__init__ is cls.__init__
                kind = parameter.kind if is_nearest else inspect.Parameter.KEYWORD_ONLY
                named.setdefault(parameter.name, parameter.replace(kind=kind))
            if "__signature__" in vars(owner):
                break
        for field in dataclasses.fields(cls.Settings):
            default = default_of(field)
            parameter = inspect.Parameter(
                field.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if default is dataclasses.MISSING else default,
                annotation=_without_limits(field_types(cls.Settings)[field.name]),
            )
            named.setdefault(field.name, parameter)
        return inspect.Signature(list(named.values()))


def _without_limits(hint: Any) -> Any:
    """`Annotated[float, Range(...)] | None` as `float | None`."""
    holder = type("Holder", (), {"__annotations__": {"value": hint}})
    return get_type_hints(holder)["value"]


def check_settings_class(cls: type, settings: type) -> None:
    """Refuse a `Settings` class whose fields the constructor would silently fail to fill."""
    name = f"{cls.__name__}.Settings"
    if not dataclasses.is_dataclass(settings) or (
        inspect.get_annotations(settings) and "__dataclass_fields__" not in vars(settings)
    ):
        raise InputError(f"{name} needs @dataclass(frozen=True, kw_only=True)")
    base: Any = next(x for x in cls.__mro__ if "__signature__" in vars(x))
    for taken in field_types(settings).keys() & inspect.signature(base.__init__).parameters.keys():
        raise InputError(f"{name}.{taken} has the name of an argument of Algorithm; rename it")


def check_setting_names(settings: type, given: Iterable[str]) -> None:
    """Refuse an unknown keyword argument, with the key of any section that may have been meant."""
    for name in given:
        if name not in field_types(settings):
            sections = {"network": NetworkConfig, "env": EnvConfig, "eval": EvalConfig}
            known = [*known_keys(settings, "algorithm"), "total_steps", "seed", *sections]
            known += [key for section, cls in sections.items() for key in known_keys(cls, section)]
            raise unknown_key(f"algorithm.{name}", known)


def document_settings(cls: C) -> C:
    """Class decorator that lists an algorithm's arguments and settings in its docstring."""
    settings = cls.Settings  # type: ignore[attr-defined]
    base = next(x for x in cls.__mro__ if "__signature__" in vars(x))
    arguments = (
        inspect.cleandoc(base.__doc__ or "").partition("Args:")[2].partition("**settings")[0]
    )
    lines = [inspect.cleandoc(cls.__doc__ or ""), "", f"Args:{arguments.rstrip()}"]
    for field in dataclasses.fields(settings):
        text = re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", help_of(settings, field.name))  # links
        entry = f"{field.name}: {text}"
        lines += textwrap.wrap(entry, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
    cls.__doc__ = "\n".join(lines)
    return cls
