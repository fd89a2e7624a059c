"""What counts as a secret, and how a config is recorded without it.

A secret that was typed is replaced by `MASK`. A value that depends on an environment variable is
recorded as its `${...}`. `convert` refuses a masked value, so none reaches an env or a plug-in.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_rl.schema.objects import TYPE

MASK = "<masked>"

# These match the end of a name in snake case. Only a password or an API key may be a number.
_PASSWORD = r"[a-z]*passwords?|passwd|passphrase|pwd|api_?keys?"
_SECRET = (
    rf"{_PASSWORD}|secrets?|token|credentials?|auth|authorization|cookie|"
    r"(?:db|user|smtp|redis|ftp|sql|proxy)_pass|(?:openai|anthropic|wandb|hf|aws|ssh)_?key|"
    r"(?:access|api|auth|client|refresh)_?(?:secret|token)s?|"
    r"(?:access|account|app|auth|encryption|licen[cs]e|private|secret|signing|subscription)_?key"
)
_SECRET_IN_TEXT = rf"{_SECRET}|key|pass|sig|signature"  # as in a URI's query, or a variable's name
_NOT_SECRET = r"(?:pad|bos|eos|unk|sep|cls|mask|start|stop|end|player|agent)_token"

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_REFERENCE = re.compile(r"(?<!\\)(?:\\\\)*\$\{")
_VARIABLE = re.compile(r"oc\.env\s*:\s*['\"]?(\w+)")
_NAMED = re.compile(r"""([?&]?)(?<![\w-])([\w-]+)(=| += +|["']?: +|["']:| +)""")
_VALUE = re.compile(
    r""""([^"]+)"|'([^']+)'|(?:(?:Basic|Bearer|Token) +)?((?:\$?\{[^}]*\}|[^\s&;"'])+)"""
)
_UNNAMED = [  # group 1 is the secret
    re.compile(r"://(?:\$\{[^}]*\}|[^\s:/\[$])*:(\S+)@"),  # a URI's password
    re.compile(r"^[\w.-]+:(?!//)(\S+)@(?:\w+\(|[\w.-]+:\d)"),  # the same with no scheme
    re.compile(r"https?://([\w-]{20,})(?::\S*)?@"),  # a token in place of the user
    re.compile(r"https://(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(\S+)"),
    re.compile(r"\bBearer +(\S+)"),
    re.compile(r"(?<![\w-])((?:sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[abp]-)[\w-]{20,})"),
    re.compile(r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*)"),
]


def mask(value: Any, name: object = "") -> Any:
    """Copy plain data with each secret replaced by `MASK`. All else is left exactly as it is.

    Args:
        value: A config, a part of one, or a text such as a run's name.
        name: The key that holds `value`. Everything under a name such as `api_key` is a secret.
    """
    is_secret = _ends_in(_SECRET, name)
    if type(value) is dict and value.get(TYPE) not in ("name", "array", "lost"):
        return {
            key: item if key == TYPE else mask(item, name if is_secret else key)
            for key, item in value.items()
        }
    if type(value) in (list, tuple):
        names = [name, *(x if _names_next_item(x, value) else name for x in value)]
        return type(value)(map(mask, value, names))
    if isinstance(value, str):
        return MASK if is_secret and value and not is_reference(value) else _mask_text(value)
    return MASK if type(value) in (int, float) and _ends_in(_PASSWORD, name) else value


def _names_next_item(item: object, items: Sequence[object]) -> bool:
    """Whether it is a secret's name, as in `[sim, --token, ...]` or `[Authorization, ...]`."""
    if not isinstance(item, str) or not re.fullmatch(r"[\w-]+", item):
        return False
    if item.startswith("--"):
        return not item.startswith("--no-") and _ends_in(_SECRET, item)
    return len(items) == 2 and _ends_in(f"{_PASSWORD}|authorization", item)


def _ends_in(pattern: str, name: object) -> bool:
    words = _WORD_BREAK.sub("_", str(name)).lower().rstrip("_0123456789")
    return bool(re.search(rf"(?:^|_)(?:{pattern})$", words)) and not re.search(_NOT_SECRET, words)


def _mask_text(text: str) -> str:
    for pattern in _UNNAMED:
        for found in reversed(list(pattern.finditer(text))):
            text = _mask_span(text, *found.span(1))
    for named in reversed(list(_NAMED.finditer(text))):
        in_query, name, separator = named.groups()
        is_named = separator.strip() or name.startswith("--")
        if is_named and _ends_in(_SECRET_IN_TEXT if in_query else _SECRET, name):
            value = _VALUE.match(text, named.end())
            text = _mask_span(text, *value.span(value.lastindex or 0)) if value else text
    return text


def _mask_span(text: str, start: int, end: int) -> str:
    return text if is_reference(text[start:end]) else text[:start] + MASK + text[end:]


def is_masked(value: object) -> bool:
    """Whether a value, or any part of it, was masked."""
    return MASK in repr(value)


def is_reference(value: object) -> bool:
    """Whether a value of a stored config holds a `${...}` that is still to be resolved."""
    return isinstance(value, str) and bool(_REFERENCE.search(value))


def shown(value: Any, stored: Any) -> Any:
    """A name or tag to show: its `stored` text if that reads a variable named like a secret."""
    text = stored if is_reference(stored) else ""
    names = _VARIABLE.findall(text) + re.findall(r"\$\{\s*([\w.]+)\s*\}", text)
    is_secret = any(_ends_in(rf"(?:{_SECRET_IN_TEXT})(?:_.*)?", name) for name in names)
    return stored if is_secret else value


def escape(value: Any) -> Any:
    """Copy plain data so that a `${` in it stands for those characters."""
    if type(value) is dict:
        return {key: escape(item) for key, item in value.items()}
    if type(value) is list:
        return [escape(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def mask_resolved(value: Any, stored: object) -> Any:
    """Mask resolved settings, and also each value that the `stored` config has as a reference."""
    return mask(_mask_references(value, stored))


def _mask_references(value: Any, stored: object) -> Any:
    if is_reference(stored):
        return f"{MASK}{stored}"
    if type(value) is dict and isinstance(stored, Mapping):
        return {key: _mask_references(item, stored.get(key)) for key, item in value.items()}
    if type(value) is list and isinstance(stored, list) and len(value) == len(stored):
        return list(map(_mask_references, value, stored))
    return value


def unmask(masked: Any, given: Any) -> Any:
    """Copy `masked`, taking each masked value from the same place in `given` if it is there."""
    if type(masked) is dict and isinstance(given, Mapping):
        return {key: unmask(x, given[key]) if key in given else x for key, x in masked.items()}
    if type(masked) is list and isinstance(given, list) and len(masked) == len(given):
        return list(map(unmask, masked, given))
    return given if isinstance(masked, str) and MASK in masked else masked
