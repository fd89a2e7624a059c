"""The user's own classes and functions, named in a config by `class_path` and `init_args`."""

import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from lightning_rl import trust
from lightning_rl.errors import InputError, suggestion
from lightning_rl.files import user_path
from lightning_rl.schema.convert import ARGUMENTS
from lightning_rl.schema.objects import TYPE, unpack
from lightning_rl.schema.scalars import Reference, TypeMismatch

_PACKAGE = "lightning_rl"
_FORMS = "package.module.Name, package.module:Name or path/to/file.py:Name"

imported_files: list[str] = []  # which a new process cannot find by their modules' names


@dataclass(frozen=True)
class Plugin:
    """A class or function of the user's, with the arguments to call it with.

    Attributes:
        class_path: `package.module.Name`, `package.module:Name` or `path/to/file.py:Name`.
        init_args: Its keyword arguments.
    """

    class_path: str
    init_args: dict[str, Any] = field(default_factory=dict, metadata=ARGUMENTS)

    described_as: ClassVar[str] = "a class_path"

    @classmethod
    def from_shorthand(cls, value: object) -> "Plugin":
        """A plugin without arguments, from its path or from the class or function itself."""
        if callable(value):
            return cls(Reference.to(value))
        if isinstance(value, str) and ("." in value or ":" in value):
            return cls(value)
        raise TypeMismatch

    def build(self, *args: object, **kwargs: object) -> Any:
        """Import the class or function and call it.

        Args:
            *args: Its positional arguments.
            **kwargs: Keyword arguments, which `init_args` override.

        Returns:
            What the call returns.

        Raises:
            InputError: It cannot be imported, or the arguments do not fit its signature.
        """
        target = import_object(self.class_path)
        if not callable(target):
            raise InputError(f"'{self.class_path}' is not a class or a function")
        kwargs |= _lists_to_tuples(target, copy_arguments(self.init_args))
        problem = signature_mismatch(target, args, kwargs)
        if problem:
            raise InputError(f"init_args do not fit '{self.class_path}': {problem}")
        return target(*args, **kwargs)


def signature_mismatch(
    target: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, Any]
) -> str:
    """Why the arguments do not fit, or "". A `TypeError` from the call itself is the user's bug."""
    try:
        signature = inspect.signature(target)
    except ValueError:  # some built-in classes have none
        return ""
    try:
        signature.bind_partial(*args, **kwargs)  # a misspelt name before the one it leaves out
        signature.bind(*args, **kwargs)
    except TypeError as error:
        unknown = next((name for name in kwargs if name not in signature.parameters), "")
        return f"{error}{suggestion(unknown, signature.parameters)}"
    return ""


def _lists_to_tuples(target: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """`kwargs`, with a tuple for each list whose parameter takes only that: YAML has no tuples."""
    try:
        parameters = inspect.signature(target).parameters
    except ValueError:  # some built-in classes have none
        return kwargs

    def wants_tuple(name: str) -> bool:
        hint = str(parameters[name].annotation).lower() if name in parameters else ""
        return "tuple" in hint and not re.search("list|sequence|iterable", hint)

    return {k: tuple(x) if type(x) is list and wants_tuple(k) else x for k, x in kwargs.items()}


def copy_arguments(value: Any) -> Any:
    """`value` with its lists and dicts copied, for a callee that may change them.

    Any other object was given from Python, and may be too large to copy, or shared on purpose.
    One that a stored config holds as plain data is made again.
    """
    if type(value) is dict:
        copy = {key: copy_arguments(item) for key, item in value.items()}
        return unpack(copy, import_object) if TYPE in copy else copy
    if type(value) in (list, tuple):
        return type(value)(map(copy_arguments, value))
    return value


@contextmanager
def only_imports(allowed: Collection[str]) -> Iterator[None]:
    """Within this block, import only what a file from elsewhere may name, and these locations."""
    with trust.using(trust.Permissions(is_restricted=True)), trust.allowing(allowed):
        yield


def import_object(path: str) -> Any:
    """Import a class, function or other object by name.

    Args:
        path: `package.module.Name`, `package.module:Name` or `path/to/file.py:Name`. Modules and
            files are also found from the current folder.

    Returns:
        The object.

    Raises:
        InputError: It does not exist, or a file from elsewhere names it (see `trust`).
    """
    if isinstance(path, Reference):
        return path.target
    location, _, name = path.rpartition(":" if ":" in path else ".")
    if "<" in name:
        raise InputError(
            f"'{path}' cannot be imported by name; define it at the top level of a module"
        )
    if not (location and _is_dotted_name(name)) or path.endswith(".py"):
        raise InputError(f"'{path}' is not of the form {_FORMS}")
    found: Any = _import(location, path)
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            advice = suggestion(attribute, dir(found))
            raise InputError(f"cannot import '{path}': {location} has no '{attribute}'{advice}")
        found = getattr(found, attribute)
    trust.check_object(found, location, path)
    return found


def import_module(location: str) -> ModuleType:
    """The module `package.module` or `path/to/file.py`."""
    return _import(location, location)


def _import(location: str, path: str) -> ModuleType:
    is_file = location.endswith(".py")
    if not (is_file or _is_dotted_name(location)):
        raise InputError(f"'{path}' is not of the form {_FORMS}")
    trust.check_location(location, path)
    return _import_file(location, path) if is_file else _import_by_name(location, path)


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _is_within(module: str, package: str) -> bool:
    return module == package or module.startswith(f"{package}.")


def _import_by_name(name: str, path: str) -> ModuleType:
    # `python -m` puts the current folder on the path; the console script does not.
    if not _is_within(name, _PACKAGE) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if name not in sys.modules:  # it may have been written since its folder was last read
        importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is None or not _is_within(name, error.name):
            raise  # the module was found, and one of its own imports failed
        raise InputError(f"cannot import '{path}': there is no module '{error.name}'") from None


def _import_file(location: str, path: str) -> ModuleType:
    file = user_path(location).resolve()
    if not file.is_file():
        raise InputError(f"cannot import '{path}': there is no file {file}")
    digest = hashlib.sha256(bytes(file)).hexdigest()[:8]
    name = f"{file.stem.replace('.', '_')}_{digest}"  # two folders may each hold an env.py
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise InputError(f"cannot import '{path}': {file} is not a Python file")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # as when it is run, it can import its neighbours
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    imported_files.append(str(file))
    return module
