"""`${other.key}` and `${oc.env:NAME}`, in two passes.

References to other keys are inlined first, within limits, which OmegaConf has no way to set.
What remains stands alone: it can be stored without its secrets, and OmegaConf evaluates it.
"""

import re
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_rl.config import limits
from lightning_rl.config.merging import ABSENT, KeyPath, child
from lightning_rl.config.overrides import split_key
from lightning_rl.config.yaml_text import MISSING
from lightning_rl.errors import SettingError, suggestion
from lightning_rl.schema.scalars import Unquoted

_REFERENCE = re.compile(r"(?<!\\)(\\*)\$\{\s*(\.*)([\w\-\[\]]+(?:\.[\w\-\[\]]+)*)\s*\}")
_OPENING = re.compile(r"(?<!\\)(\\*)\$\{")
_ENVIRONMENT = re.compile(r"(?<!\\)(?:\\\\)*\$\{\s*oc\.env\s*:")


class Inliner:
    """Replaces references to keys of `values`, or failing that of `defaults`, by their values."""

    def __init__(self, values: dict[str, Any], defaults: dict[str, Any]) -> None:
        self.roots = values, defaults
        self.following: list[KeyPath] = []
        self.count = 0
        self.characters = 0

    def inline(self, node: Any, path: KeyPath = (), depth: int = 0) -> Any:
        """`node`, which lies at `path`, without references."""
        self.count += 1
        if self.count > limits.MAX_VALUES:
            raise self._too_large(path, f"hold at most {limits.MAX_VALUES} values")
        if depth > limits.MAX_DEPTH:
            raise self._too_large(path, f"be nested at most {limits.MAX_DEPTH} deep")
        if isinstance(node, dict):
            return {k: self.inline(v, (*path, str(k)), depth + 1) for k, v in node.items()}
        if isinstance(node, list):
            return [self.inline(v, (*path, str(i)), depth + 1) for i, v in enumerate(node)]
        if isinstance(node, Unquoted) and node == MISSING:
            raise _error(path, f"is still {MISSING}; give it a value")
        if not isinstance(node, str) or "${" not in node:
            return node
        if path in self.following:
            circle = " -> ".join(".".join(step) for step in [*self.following, path])
            raise _error(path, f"refers to itself: {circle}")
        self.following.append(path)
        try:
            return self._inline_text(node, path, depth + 1)
        finally:
            self.following.pop()

    def _inline_text(self, text: str, path: KeyPath, depth: int) -> Any:
        def replace(match: re.Match[str]) -> str:
            backslashes = match[1]
            if len(backslashes) % 2:
                return match[0]
            value = self._follow(match, path, depth)
            if isinstance(value, dict | list):
                raise _error(path, f"puts {match[0]}, which is not a single value, inside text")
            self._add_text(path, str(value))
            return backslashes[::2] + str(value)

        whole = _REFERENCE.fullmatch(text)
        if whole and not whole[1]:
            return self._follow(whole, path, depth)
        self._add_text(path, text)
        inlined = _REFERENCE.sub(replace, text)
        return Unquoted(inlined) if _is_one_call(inlined) else str(inlined)

    def _follow(self, match: re.Match[str], path: KeyPath, depth: int) -> Any:
        dots = len(match[2])
        target = (*(path[:-dots] if dots else ()), *split_key(match[3]))
        siblings: list[str] = []
        for node in self.roots:
            for index, name in enumerate(target):
                if isinstance(node, str):
                    node = self.inline(node, target[:index], depth)
                if isinstance(node, dict) and name not in node:
                    siblings += map(str, node)
                node = child(node, name)
            if node is not ABSENT:
                return self.inline(node, target, depth)
        advice = suggestion(target[-1], siblings)
        raise _error(path, f"refers to '{'.'.join(target)}', which is not set{advice}")

    def _add_text(self, path: KeyPath, text: str) -> None:
        self.characters += len(text)
        if self.characters > (limit := limits.MAX_INTERPOLATED_CHARACTERS):
            raise self._too_large(path, f"hold at most {limit} characters of interpolated text")

    def _too_large(self, path: KeyPath, limit: str) -> SettingError:
        first = self.following[0] if self.following else path
        return _error(first, f"expands too far: a config may {limit}")


def evaluate(node: Any, path: KeyPath = ()) -> Any:
    """`node`, already inlined, with resolvers such as `oc.env` called and escapes removed."""
    if isinstance(node, dict):
        return {name: evaluate(item, (*path, str(name))) for name, item in node.items()}
    if isinstance(node, list):
        return [evaluate(item, (*path, str(i))) for i, item in enumerate(node)]
    if not isinstance(node, str) or "${" not in node:
        return node
    try:
        (value,) = cast(list[Any], OmegaConf.to_object(OmegaConf.create([str(node)])))
    except (OmegaConfBaseException, RecursionError) as error:
        cause = str(error).splitlines()[0].rpartition("while resolving interpolation: ")[2]
        raise _error(path, f"cannot be worked out from {node[:80]!r}: {cause[:200]}") from None
    # An environment variable is read like the same text typed without quotes.
    return Unquoted(value) if isinstance(node, Unquoted) and isinstance(value, str) else value


def storable(plain: Any, inlined: Any) -> Any:
    """`plain` with `${` escaped, and what came from the environment as `inlined` has it."""
    if isinstance(inlined, str) and _ENVIRONMENT.search(inlined):
        return str(inlined)
    if isinstance(plain, dict):
        return {name: storable(item, child(inlined, name)) for name, item in plain.items()}
    if isinstance(plain, list):
        items = inlined if isinstance(inlined, list | tuple) else [inlined]  # a lone item
        return [storable(item, child(list(items), i)) for i, item in enumerate(plain)]
    if isinstance(plain, str):
        return _OPENING.sub(lambda match: match[1] * 2 + "\\${", plain)
    return plain


def _is_one_call(text: str) -> bool:
    """Whether `text` is a single `${...}` and nothing else."""
    depth = 0
    for index, character in enumerate(text):
        depth += (character == "{") - (character == "}")
        if depth == 0 and index > 0:
            return text.startswith("${") and index == len(text) - 1
    return False


def _error(path: KeyPath, problem: str) -> SettingError:
    return SettingError(".".join(path), f"{'.'.join(path)} {problem}")
