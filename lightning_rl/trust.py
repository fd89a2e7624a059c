"""Which code a checkpoint or a dataset may name, since importing and calling that code runs it.

A file whose config this account recorded may name anything. While any other is in use, `plugins`
imports only building blocks, such as env and layer classes, and what the user has allowed.
"""

import dataclasses
import functools
import hashlib
import importlib.machinery
import importlib.metadata
import inspect
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from platformdirs import user_state_path

from lightning_rl.errors import InputError
from lightning_rl.files import user_path

AllowImports: TypeAlias = bool | Collection[str]

_PACKAGE = "lightning_rl"
_LIBRARIES = (_PACKAGE, "gymnasium", "pettingzoo", "ale_py", "pytorch_lightning")
_BASE_CLASSES = {
    "gymnasium": ("Env", "VectorEnv", "Space"),
    "pettingzoo": ("AECEnv", "ParallelEnv"),
    "torch": ("Module",),
    "pytorch_lightning": ("Callback", "Logger"),
    "enum": ("Enum",),
}
_ENV_FUNCTIONS = ("env", "raw_env", "parallel_env")  # PettingZoo's convention
# What `schema.objects.pack` writes for plain values.
_VALUE_TYPES = re.compile(
    r"builtins:range|functools:partial|pathlib(\._local)?:Path|torch:(as_tensor|device)"
)


class ImportRefused(InputError):
    """A file from elsewhere names code that the user has not allowed."""

    def __init__(self, path: str, location: str) -> None:
        super().__init__(path, location)

    @property
    def code_exists(self) -> bool:
        """Whether that code is on this machine, so that allowing it would help."""
        source = _source(self.args[1])
        return source.exists() if source else _is_standard(self.args[1])

    def __str__(self) -> str:
        return (
            "a checkpoint or dataset names '{}', and importing that would run it; if you trust the "
            "file, pass --allow-imports {location}, or allow_imports=[{location!r}] in Python"
        ).format(self.args[0], location=self.args[1])


class Permissions(NamedTuple):
    """What may be imported at present."""

    is_restricted: bool = False  # a file from elsewhere is in use
    allows_all: bool = False
    locations: Collection[str] = ()  # modules, packages, files and folders
    names: Collection[str] = ()  # the texts of the user's own config files and overrides


_current: ContextVar[Permissions] = ContextVar("permissions")


def permissions() -> Permissions:
    """Return the permissions of the enclosing blocks."""
    return _current.get(Permissions())


def adopt(new: Permissions) -> None:
    """Apply the permissions of a parent process from now on."""
    _current.set(new)


@contextmanager
def using(new: Permissions) -> Iterator[None]:
    """Apply these permissions within the block."""
    token = _current.set(new)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def allowing(allowed: AllowImports = False, names: Collection[str] = ()) -> Iterator[None]:
    """Within this block, files may also name anything (True), these locations, or these `names`."""
    now = permissions()
    listed = [allowed] if isinstance(allowed, str | Path) else allowed
    locations = [] if isinstance(listed, bool) else [str(x) for x in listed or ()]
    new = now.allows_all or allowed is True, [*now.locations, *locations], [*now.names, *names]
    with using(Permissions(now.is_restricted, *new)):
        yield


@contextmanager
def reading(*configs: object) -> Iterator[None]:
    """Restrict imports within this block, unless this account recorded each of these configs."""
    now = permissions()
    is_trusted = now.allows_all or all(map(is_own, configs))
    with using(now._replace(is_restricted=now.is_restricted or not is_trusted)):
        yield


def remember(*configs: object) -> None:
    """Note that this account recorded these configs, unless they derive from a file that is not."""
    for config in () if permissions().is_restricted else configs:
        with suppress(OSError):  # then `allow_imports` is needed later
            _note(config).parent.mkdir(parents=True, exist_ok=True)
            _note(config).touch()


def is_own(config: object) -> bool:
    """Whether `remember` was given exactly this config."""
    return os.access(_note(config), os.F_OK)


def _note(config: object) -> Path:
    folder = user_state_path(_PACKAGE, appauthor=False) / "own"
    return folder / hashlib.sha256(ascii(config).encode()).hexdigest()


def check_location(location: str, path: str) -> None:
    """Raise `ImportRefused` unless the module or file `location`, of `path`, may be imported."""
    now = permissions()
    if not now.is_restricted or _is_listed(location):
        return
    if any(name == path or name.startswith(f"{location}:") for name in now.names):
        return
    is_program = location.endswith(".py") or ("__main__" in location and location != "__main__")
    if is_program or not (location in sys.modules or _is_env_library(location.partition(".")[0])):
        raise ImportRefused(path, location)


def check_object(found: Any, location: str, path: str) -> None:
    """Raise `ImportRefused` unless `found`, which `path` names in `location`, may be called."""
    now = permissions()
    if not now.is_restricted or path in now.names or _VALUE_TYPES.fullmatch(path):
        return
    home = str(getattr(found, "__module__", None)).partition(".")[0]
    if _is_listed(location):  # which does not cover the `os` that it imports
        is_allowed = home not in sys.stdlib_module_names or _is_standard(location)
    elif inspect.isclass(found):
        is_allowed = (home == _PACKAGE and dataclasses.is_dataclass(found)) or any(
            base.__name__ in _BASE_CLASSES.get(base.__module__.partition(".")[0], ())
            for base in found.__mro__
        )
    else:
        is_allowed = re.split("[.:]", path)[-1] in _ENV_FUNCTIONS and _is_env_library(home)
    if not is_allowed:
        raise ImportRefused(path, location)


def _is_standard(location: str) -> bool:
    return not location.endswith(".py") and location.partition(".")[0] in sys.stdlib_module_names


def _is_listed(location: str) -> bool:
    listed = permissions().locations
    if not location.endswith(".py") and any(f"{location}.".startswith(f"{x}.") for x in listed):
        return True
    source = _source(location) if listed else None
    return bool(source and any(source.is_relative_to(user_path(x).resolve()) for x in listed))


def _source(location: str) -> Path | None:
    """A file's path, or that of a module's top-level package, found without importing it."""
    if location.endswith(".py"):
        return user_path(location).resolve()
    if _is_standard(location):
        return None
    folders = [*sys.path, str(Path.cwd())]
    spec = importlib.machinery.PathFinder.find_spec(location.partition(".")[0], folders)
    found = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return Path(found).resolve() if found else None


@functools.cache
def _is_env_library(package: str) -> bool:
    """Whether we use this package, or it is installed and requires Gymnasium or PettingZoo."""
    if package in _LIBRARIES or package in sys.stdlib_module_names:
        return package in _LIBRARIES
    return any(
        re.match(r"(?i)(gymnasium|pettingzoo)\b(?!.*\bextra\b)", requirement)
        for name in importlib.metadata.packages_distributions().get(package, ())
        for requirement in importlib.metadata.requires(name) or ()
    )
