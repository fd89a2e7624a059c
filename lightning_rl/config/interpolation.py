"""OmegaConf's `${...}`, within limits, and without letting the environment into a stored config."""

import re
from contextvars import ContextVar
from functools import cached_property, partial, reduce
from typing import Any

from omegaconf import OmegaConf, grammar_parser
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from lightning_rl.config.limits import MAX_DEPTH, MAX_INTERPOLATED_CHARACTERS, MAX_VALUES
from lightning_rl.config.merging import KeyPath, Layers, child, transform
from lightning_rl.config.overrides import split_key
from lightning_rl.config.yaml_text import MISSING
from lightning_rl.errors import InputError, SettingError, suggestion
from lightning_rl.schema.scalars import Unquoted

_OPENING = r"(?<!\\)((?:\\\\)*)\$\{\s*"  # unless it is escaped
_KEY = r"([\w\-\[\]]+(?:\.[\w\-\[\]]+)*)\s*\}"
_REFERENCE, _WHOLE = re.compile(_OPENING + _KEY), re.compile(r"\$\{\s*" + _KEY)
_RELATIVE = re.compile(_OPENING + r"(?:oc\.(?:select|dict\.\w+|deprecated)\s*:\s*['\"]?)?(\.+)")
_ENVIRONMENT = re.compile(_OPENING + r"oc\.env\s*:")
_running: ContextVar["Interpolation"] = ContextVar("interpolation")


class Interpolation:
    """`values` worked out, as `result`. They may refer to each other and to `defaults`.

    OmegaConf has no limits and does not say what a value depends on, so each value of the config
    that it sees is a call back to `evaluate`.
    """

    def __init__(self, values: dict[str, Any], defaults: dict[str, Any]) -> None:
        self.layers = defaults, values
        self.results: dict[KeyPath, tuple[Any, Any]] = {}
        self.following: list[KeyPath] = []
        self.secret: set[KeyPath] = set()  # what depends on the environment, or holds what does
        self.unexpanded: dict[KeyPath, str] = {}  # the text to store in place of a secret
        self.count = self.characters = 0
        self.failure: SettingError | None = None  # OmegaConf rewords an error on its way out
        token = _running.set(self)
        try:
            self.result = transform(values, lambda value, path: self.evaluate(value, path)[1])
        finally:
            _running.reset(token)

    @cached_property
    def scope(self) -> Layers:
        return Layers(*self.layers)

    @cached_property
    def config(self) -> Any:
        def call(place: int, _: KeyPath) -> Any:
            value = self.scope.given[place].value
            return value if type(value) in (dict, list) else f"${{lightning_rl.value:{place}}}"

        register = partial(OmegaConf.register_resolver, replace=True, annotation_validation="off")
        register("lightning_rl.value", _value)
        register("oc.coerce", _coerce)
        calls = transform(self.scope.tree, call, rename=lambda key: key)
        return OmegaConf.create(calls, flags={"allow_objects": True})  # for oc.dict.keys

    def storable(self, plain: Any, given: Any, path: KeyPath = ()) -> Any:
        """`plain`, made from the result `given`, with `${` escaped and its secrets unexpanded."""
        if path in self.unexpanded:
            return self.unexpanded[path]
        if isinstance(plain, dict):
            return {k: self.storable(x, child(given, k), (*path, str(k))) for k, x in plain.items()}
        if isinstance(plain, list) and isinstance(given, dict):  # a lone item
            return [self.storable(item, given, path) for item in plain]
        if isinstance(plain, list):
            return [self.storable(x, child(given, i), (*path, str(i))) for i, x in enumerate(plain)]
        return _escaped(plain) if isinstance(plain, str) else plain

    def evaluate(self, text: Any, path: KeyPath) -> tuple[Any, Any]:
        """The value at `path`: for OmegaConf, and as dicts and lists."""
        if isinstance(text, Unquoted) and text == MISSING:
            raise self._fail(f"is still {MISSING}; give it a value", path)
        if not isinstance(text, str) or "${" not in text:
            return text, text
        if path in self.following:
            circle = " -> ".join(".".join(step) for step in [*self.following, path])
            raise self._fail(f"refers to itself: {circle}", path)
        if len(self.following) == MAX_DEPTH:
            raise self._fail(f"expands too far: a config may be nested at most {MAX_DEPTH} deep")
        if path not in self.results:
            self.following.append(path)
            try:
                self.results[path] = self._work_out(text, path)
            except (OmegaConfBaseException, InputError, RecursionError) as error:
                cause = str(error).splitlines()[0].rpartition("while resolving interpolation: ")[2]
                problem = f"cannot be worked out from {text[:80]!r}: {cause[:200]}"
                raise self._fail(problem, path) from None
            self.following.pop()
        if path in self.secret:
            self.secret.update(self.following)
        return self.results[path]

    def _work_out(self, text: str, path: KeyPath) -> tuple[Any, Any]:
        text = _RELATIVE.sub(lambda m: m[0].rstrip(".") + ".".join([*path[: -len(m[2])], ""]), text)
        if not _WHOLE.fullmatch(text):
            self._spend(text=text)
            text = _REFERENCE.sub(self._inline, text)
        if whole := _WHOLE.fullmatch(text):
            value, target = self._select(whole[1]), split_key(whole[1])
        else:
            value, target = OmegaConf.create([text], parent=self.config)[0], None
            if isinstance(value, str) and all(value is not x.value for x in self.scope.given):
                self._spend(text=value)
                # What a resolver gives, such as a variable, is read as if typed without quotes.
                value = Unquoted(value) if _is_one_call(text) else value
        plain, places = value, target and reduce(child, target, self.scope.tree)
        if isinstance(places, dict | list):  # OmegaConf takes seconds to copy 10,000 values
            plain = transform(places, lambda n, _: self.evaluate(*self.scope.given[n][:2])[1])
        elif OmegaConf.is_config(value):
            plain = OmegaConf.to_container(value, resolve=True)
        plain = transform(plain, lambda item, _: self._spend(values=1) or item, path=path)
        if path in self.secret or _ENVIRONMENT.search(text):
            self.secret.add(path)
            self.unexpanded |= {
                path + key[len(target) :]: secret
                for key, secret in self.unexpanded.items()
                if target and key[: len(target)] == target
            } or {path: str(text)}
        return value, plain

    def _inline(self, match: re.Match[str]) -> str:
        """A reference within text, as a stored config has it."""
        value, target = self._select(match[2]), split_key(match[2])
        if OmegaConf.is_config(value) or isinstance(value, dict | list):
            raise self._fail(f"puts {match[0]}, which is not a single value, inside text")
        if any(target[:n] in self.unexpanded for n in range(len(target))):
            return match[0]  # a part of a secret
        return match[1][::2] + self.unexpanded.get(target, _escaped(str(value)))

    def _select(self, key: str) -> Any:
        value = OmegaConf.select(self.config, key, default=...)
        if value is ...:
            key = ".".join(split_key(key))
            section, _, name = key.rpartition(".")
            parent = OmegaConf.select(self.config, section) if section else self.config
            advice = suggestion(name, parent.keys()) if OmegaConf.is_dict(parent) else ""
            raise self._fail(f"refers to '{key}', which is not set{advice}")
        return value

    def _spend(self, values: int = 0, text: str = "") -> Any:
        self.count += values
        self.characters += len(text)
        if self.count > MAX_VALUES:
            raise self._fail(f"expands too far: a config may hold at most {MAX_VALUES} values")
        if self.characters > MAX_INTERPOLATED_CHARACTERS:
            limit = f"{MAX_INTERPOLATED_CHARACTERS} characters of interpolated text"
            raise self._fail(f"expands too far: a config may hold at most {limit}")

    def _fail(self, problem: str, path: KeyPath = ()) -> SettingError:
        key = ".".join(path or self.following[-1])
        self.failure = self.failure or SettingError(key, f"{key} {problem}")
        return self.failure


def _value(place: int) -> Any:
    value, path, _ = _running.get().scope.given[place]
    return _running.get().evaluate(value, path)[0]


def _coerce(kind: Any, value: Any) -> Any:
    """OmegaConf's own imports the module of whatever type it is asked for."""
    if _running.get(None) and "." in str(kind) and kind != "pathlib.Path":
        raise ValueError(f"oc.coerce to '{kind}' would run code; use a built-in type")
    return oc.coerce(kind, str(value) if isinstance(value, Unquoted) else value)


def _escaped(text: str) -> str:
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _is_one_call(text: str) -> bool:
    """Whether `text` is a single `${...}` and nothing else."""
    parsed: Any = grammar_parser.parse(text)
    return text.startswith("${") and parsed.getChild(0).getChildCount() == 1
