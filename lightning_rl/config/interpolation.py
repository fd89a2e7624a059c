"""Resolving `${...}` with OmegaConf, within limits and keeping secrets out of the stored config."""

import re
from contextvars import ContextVar
from functools import cached_property, partial, reduce
from typing import Any

from omegaconf import OmegaConf, grammar_parser
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from lightning_rl.config import merging
from lightning_rl.config.merging import MAX_DEPTH, MAX_VALUES, KeyPath, child, split_key, transform
from lightning_rl.config.yaml_text import MISSING
from lightning_rl.errors import InputError, SettingError, suggestion
from lightning_rl.schema.masking import escape, mask
from lightning_rl.schema.scalars import Unquoted

MAX_CHARACTERS = 20_000

_OPENING = r"(?<!\\)((?:\\\\)*)\$\{\s*"  # unless it is escaped; group 1 is the backslashes
_REFERENCE = re.compile(_OPENING + r"([\w\-\[\]]+(?:\.[\w\-\[\]]+)*)\s*\}")  # group 2 is the key
_RELATIVE = re.compile(_OPENING + r"(?:oc\.(?:select|dict\.\w+|deprecated)\s*:\s*['\"]?)?(\.+)")
_ENVIRONMENT = re.compile(_OPENING + r"oc\.env\s*:")
_CALLBACK = "lightning_rl.leaf"  # the resolver that stands for each leaf
_active: ContextVar["Interpolation"] = ContextVar("interpolation")


class Interpolation:
    """Resolves every `${...}` in a config.

    OmegaConf has no limits and does not report what a value depends on. So in the config that it
    is given, each leaf calls back to `_resolve`, which counts the work and notes the secrets: the
    values that depend on an environment variable, or on a password typed at another key.

    Args:
        values: The merged config.
        defaults: More keys that `values` may refer to.

    Attributes:
        result: `values` with its interpolations resolved.

    Raises:
        SettingError: An interpolation fails or exceeds a limit, or a value is still `???`.
    """

    def __init__(self, values: dict[str, Any], defaults: dict[str, Any]) -> None:
        self._layers = defaults, values
        self._leaves: list[tuple[object, KeyPath]] = []
        self._resolved: dict[KeyPath, tuple[object, object]] = {}
        self._stack: list[KeyPath] = []  # the keys being resolved, innermost last
        self._secrets: set[KeyPath] = set()
        self._typed_secrets: set[KeyPath] = set()
        self._stored_texts: dict[KeyPath, str] = {}  # what to store in place of each secret
        self._value_count = self._character_count = 0
        self._first_error: SettingError | None = None  # OmegaConf rewords those that it passes on
        token = _active.set(self)
        try:
            self.result = transform(values, self._resolve_to_plain)
        finally:
            _active.reset(token)

    def storable(self, plain: Any, given: object, path: KeyPath = ()) -> Any:
        """`plain`, made from the result `given`, with `${` escaped and its secrets unexpanded."""
        if path in self._stored_texts:
            return self._stored_texts[path]
        if isinstance(plain, dict):
            return {k: self.storable(x, child(given, k), (*path, str(k))) for k, x in plain.items()}
        if isinstance(plain, list) and isinstance(given, dict):  # a single item without brackets
            return [self.storable(item, given, path) for item in plain]
        if isinstance(plain, list):
            return [self.storable(x, child(given, i), (*path, str(i))) for i, x in enumerate(plain)]
        return escape(plain)

    @cached_property
    def _scope(self) -> dict[str, Any]:
        return merging.Layers(*self._layers).values

    @cached_property
    def _config(self) -> Any:
        register = partial(OmegaConf.register_resolver, replace=True, annotation_validation="off")
        register(_CALLBACK, lambda index: _active.get()._resolve_leaf(index))
        register("oc.coerce", _coerce)
        return OmegaConf.create(self._as_callbacks(self._scope, ()), flags={"allow_objects": True})

    def _as_callbacks(self, node: object, path: KeyPath) -> Any:
        """`node` with a callback for each leaf, and text for keys, since OmegaConf refuses some."""
        if isinstance(node, list):
            return [self._as_callbacks(item, (*path, str(i))) for i, item in enumerate(node)]
        if type(node) is dict:
            named = {k if isinstance(k, str) else Unquoted(k): item for k, item in node.items()}
            return {name: self._as_callbacks(item, (*path, name)) for name, item in named.items()}
        self._leaves.append((node, path))
        return f"${{{_CALLBACK}:{len(self._leaves) - 1}}}"

    def _resolve_leaf(self, index: int) -> object:
        return self._resolve(*self._leaves[index])[0]

    def _resolve_to_plain(self, leaf: object, path: KeyPath) -> object:
        return self._resolve(leaf, path)[1]

    def _resolve(self, leaf: object, path: KeyPath) -> tuple[object, object]:
        """The value at `path` in two forms: for OmegaConf, and as plain dicts and lists."""
        if isinstance(leaf, Unquoted) and leaf == MISSING:
            raise self._error(f"is still {MISSING}; give it a value", path)
        if not isinstance(leaf, str) or "${" not in leaf:
            if self._stack and isinstance(leaf, str | int) and mask(leaf, path[-1]) != leaf:
                self._typed_secrets.add(path)
                self._secrets.update(self._stack)
            return leaf, leaf
        if path in self._stack:
            cycle = " -> ".join(".".join(step) for step in [*self._stack, path])
            raise self._error(f"refers to itself: {cycle}", path)
        if len(self._stack) == MAX_DEPTH:
            raise self._error(f"expands too far: a config may be nested at most {MAX_DEPTH} deep")
        if path not in self._resolved:
            self._stack.append(path)
            try:
                self._resolved[path] = self._evaluate(_make_absolute(leaf, path), path)
            except (OmegaConfBaseException, InputError, RecursionError) as error:
                cause = str(error).splitlines()[0].rpartition("while resolving interpolation: ")[2]
                raise self._error(f"cannot be resolved from {leaf[:80]!r}: {cause[:200]}") from None
            self._stack.pop()
        if path in self._secrets:
            self._secrets.update(self._stack)
        return self._resolved[path]

    def _evaluate(self, text: str, path: KeyPath) -> tuple[object, object]:
        reference = _REFERENCE.fullmatch(text) if text.startswith("$") else None
        target = split_key(reference[2]) if reference else ()
        value, stored_text = (self._select(target), text) if target else self._evaluate_text(text)
        plain, source = value, reduce(child, target, self._scope)
        if target and type(source) in (dict, list):  # copied by us, with its original keys
            plain = transform(source, self._resolve_to_plain, target)
        elif OmegaConf.is_config(value):
            plain = OmegaConf.to_container(value, resolve=True)
        transform(plain, lambda *_: self._count(values=1), path)
        if path in self._secrets or _ENVIRONMENT.search(text):
            self._secrets.add(path)
            copied = {
                path + key[len(target) :]: secret
                for key, secret in self._stored_texts.items()
                if target and key[: len(target)] == target
            }
            self._stored_texts |= copied or {path: stored_text}
        return value, plain

    def _evaluate_text(self, text: str) -> tuple[object, str]:
        """The value of anything but a plain reference, and the text to store if it is a secret."""
        self._count(characters=len(text))
        parsed: Any = grammar_parser.parse(text)
        outermost = [call.getText() for call in parsed.text().interpolation()]
        stored_text = _REFERENCE.sub(partial(self._inline, outermost), text)
        value = OmegaConf.create([text], parent=self._config)[0]
        if isinstance(value, str) and all(value is not leaf for leaf, _ in self._leaves):
            self._count(characters=len(value))
            if _CALLBACK in value:
                raise self._error("puts a mapping or a list inside text")
            if outermost == [text]:  # a resolver's result is read as if typed without quotes
                value = Unquoted(value)
        return value, stored_text

    def _inline(self, outermost: list[str], reference: re.Match[str]) -> str:
        """A reference within text as it is stored, so that later overrides do not change it."""
        backslashes, target = reference[1], split_key(reference[2])
        value = self._select(target)
        if OmegaConf.is_config(value) or isinstance(value, dict | list):
            raise self._error(f"puts {reference[0]}, which is not a single value, inside text")
        is_in_secret = any(target[:depth] in self._stored_texts for depth in range(len(target)))
        is_in_secret |= target in self._typed_secrets
        is_argument = reference[0].lstrip("\\") not in outermost
        if is_in_secret or is_argument or str(value).endswith("\\"):  # it would escape what follows
            return reference[0]
        return backslashes[::2] + self._stored_texts.get(target, escape(str(value)))

    def _select(self, target: KeyPath) -> object:
        key = ".".join(target)
        value = OmegaConf.select(self._config, key, default=...)
        if value is ...:
            section = reduce(child, target[:-1], self._scope)
            advice = suggestion(target[-1], map(str, section)) if type(section) is dict else ""
            raise self._error(f"refers to '{key}', which is not set{advice}")
        return value

    def _count(self, values: int = 0, characters: int = 0) -> None:
        self._value_count += values
        self._character_count += characters
        if self._value_count > MAX_VALUES:
            raise self._error(f"expands too far: a config may hold at most {MAX_VALUES} values")
        if self._character_count > MAX_CHARACTERS:
            limit = f"{MAX_CHARACTERS} characters of interpolated text"
            raise self._error(f"expands too far: a config may hold at most {limit}")

    def _error(self, problem: str, path: KeyPath = ()) -> SettingError:
        key = ".".join(path or self._stack[-1])
        self._first_error = self._first_error or SettingError(key, f"{key} {problem}")
        return self._first_error


def _make_absolute(text: str, path: KeyPath) -> str:
    """Spell out relative references such as `${.b}`, so that `text` means the same at any key."""
    return _RELATIVE.sub(lambda m: m[0].rstrip(".") + ".".join([*path[: -len(m[2])], ""]), text)


def _coerce(kind: str, value: object) -> object:
    """`oc.coerce`, without importing the module of whatever type it is asked for."""
    if _active.get(None) and "." in str(kind) and kind != "pathlib.Path":
        raise ValueError(f"oc.coerce to '{kind}' would run code; use a built-in type")
    return oc.coerce(kind, str(value) if isinstance(value, Unquoted) else value)
