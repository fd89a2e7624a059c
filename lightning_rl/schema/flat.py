"""A config as the parameters of a run: dotted keys and text, in a form that MLflow accepts."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

from lightning_rl.schema.masking import mask

CHANGED_PREFIX = "resumed."  # MLflow's parameters cannot change, so new values are tags

_MAX_KEY, _MAX_VALUE = 230, 5000
_LONGEST_SHORT_VALUE = 32


@functools.lru_cache(maxsize=4096)
def safe_key(key: str) -> str:
    """Return `key` if MLflow accepts it, else a similar key that a hash keeps unique."""
    parts = re.sub(r"[^\w./ -]", "_", key).split("/")
    safe = "/".join(part for part in parts if part.strip(".")).removeprefix("..")[:_MAX_KEY]
    if key and safe == key:
        return key
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:4]
    return f"{safe.lstrip('.')}-{digest}"


def redacted(value: Any) -> Any:
    """Convert a config to plain JSON data, with its secrets masked."""
    return mask(_as_json(value))


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return value if value is None or isinstance(value, bool | int | float) else str(value)


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Flatten a config to dotted keys, with each value spelt as an override would spell it."""
    flat: dict[str, str] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            flat[safe_key(prefix + key)] = text[:_MAX_VALUE]
    return flat


def short_value(text: str) -> str:
    """A setting's value for a run's name: whole words of it, and a hash if any are left out.

    `text` is spelt as in an override. A plug-in is shown as a call, and a path by its last part.
    """
    try:
        value = yaml.safe_load(text) if text.lstrip().startswith(("[", "{")) else text
        forms = [_outline(value, depth) for depth in (3, 1)]
        if isinstance(value, list) and len(value) > 1:
            forms.append(f"[{_outline(value[0], 0)},...]")
    except (yaml.YAMLError, RecursionError, ValueError):
        forms = [text]
    if len(forms[0]) <= _LONGEST_SHORT_VALUE:
        return forms[0]
    first_word = re.search(r"\w+", forms[0])
    fitting = [x for x in forms if len(x) <= _LONGEST_SHORT_VALUE]
    start = fitting[0] if fitting else first_word[0][:_LONGEST_SHORT_VALUE] if first_word else ""
    return f"{start}~{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:4]}"


def _outline(value: Any, depth: int) -> str:
    """`value` without quotes or spaces, and without what is nested deeper than `depth`."""
    if isinstance(value, dict) and isinstance(value.get("class_path"), str):
        name, arguments = re.split("[.:]", value["class_path"])[-1], value.get("init_args")
        return name + (_outline(arguments, depth) if arguments and depth else "")
    if isinstance(value, dict):
        pairs = [f"{key}={_outline(x, depth - 1)}" for key, x in value.items()] if depth else []
        return f"({','.join(pairs if depth else ['...'])})"
    if isinstance(value, list):
        return f"[{','.join(_outline(x, depth - 1) for x in value) if depth else '...'}]"
    text = "_".join(value.split()) if isinstance(value, str) else json.dumps(value, default=str)
    is_long = len(text) > _LONGEST_SHORT_VALUE
    return re.split(r"[/\\:]", text.rstrip("/\\"))[-1] if is_long else text


def params_and_tags(
    values: Mapping[str, str], params: Mapping[str, str], tags: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the parameters and tags to add to a run's `params` and `tags`, to record `values`."""
    new = {key: value for key, value in values.items() if key not in params}
    changed = {
        CHANGED_PREFIX + key: value
        for key, value in values.items()
        if key in params and value != tags.get(CHANGED_PREFIX + key, params[key])
    }
    return new, changed
