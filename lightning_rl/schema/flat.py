"""A config as the parameters of a run: dotted keys and text, in a form that MLflow accepts."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from lightning_rl.schema.masking import mask

CHANGED_PREFIX = "resumed."  # MLflow's parameters cannot change, so new values are tags

_MAX_KEY, _MAX_VALUE = 230, 5000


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
