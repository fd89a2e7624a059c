"""YAML to dicts and lists whose unquoted values are still text, and back.

YAML loaders decide a value's type from its spelling alone, which turns `010` into 8, `1:30` into
90 and the run name `1.10` into 1.1. Here that waits until the type of the setting is known.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from lightning_rl.config.limits import MAX_DEPTH, MAX_FILE_BYTES
from lightning_rl.errors import InputError
from lightning_rl.files import decode
from lightning_rl.schema.convert import join
from lightning_rl.schema.scalars import TypeMismatch, Unquoted, infer

MISSING = "???"

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
# Text pasted from a web page has these in its indentation and after its colons.
_NO_BREAK_SPACE = re.compile(r"^[ -]*(?:[\w.]+: *)?\xa0", re.MULTILINE)


def read_file(file: Path) -> dict[str, Any]:
    """The mapping in a YAML file. Messages leave it to the caller to name the file."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"a config file may be at most {MAX_FILE_BYTES // 1024} KiB")
    try:
        values = load(decode(data))
    except UnicodeDecodeError as error:
        line, encoding = data.count(b"\n", 0, error.start) + 1, error.encoding.upper()
        raise InputError(f"line {line} is not {encoding} text; save it as UTF-8") from None
    if values is None:
        raise InputError("the file is empty")
    if not isinstance(values, dict):
        raise InputError("a config must be a mapping: lines of the form 'key: value'")
    return values


def load(text: str) -> Any:
    """The one document in `text`, or `None` if there is none."""
    if pasted := _NO_BREAK_SPACE.search(text):
        line = text.count("\n", 0, pasted.start()) + 1
        raise InputError(f"line {line} has a no-break space (U+00A0); type a plain space instead")
    try:
        documents = _Builder(yaml.parse(text, _LOADER)).documents()
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_error(error, text)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"not YAML text: {str(error).splitlines()[0]}") from None
    if len(documents) > 1:
        raise InputError("there are several YAML documents, separated by '---'; keep one")
    return documents[0] if documents else None


def unquoted(text: str) -> Unquoted | None:
    return None if text in ("", "~", "null", "Null", "NULL") else Unquoted(text)


def to_yaml(stored: Mapping[str, Any]) -> str:
    """A stored config as the text of a config file that gives the same config."""
    return yaml.dump(dict(stored), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark or error.context_mark
    number = mark.line if mark else 0
    line = "".join(text.splitlines()[number : number + 1])
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return f"line {number + 1} is indented with a tab; use spaces: {line.strip()[:80]}"
    problem = f"line {number + 1}: invalid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != number:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    if "${" in line:
        problem += "; inside {...} or [...], put ${...} in quotes"
    return f"{problem}: {line.strip()[:80]}" if line.strip() else problem


class _Builder:
    """Builds values from parser events. An alias shares its anchor's value, so costs nothing."""

    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, Any] = {}

    def documents(self) -> list[Any]:
        starts = (event for event in self.events if isinstance(event, yaml.NodeEvent))
        values = (self.value(event, "", 0) for event in starts)
        return [value for value in values if value is not None]

    def value(self, event: Any, key: str, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _at(event, f"*{event.anchor} does not follow a complete &{event.anchor}")
            return self.anchors[event.anchor]
        if depth > MAX_DEPTH:
            raise _at(event, f"a config may be nested at most {MAX_DEPTH} deep")
        tag = (event.tag or "").removeprefix(_STANDARD_TAG)
        if tag not in ("", "str", "int", "float", "bool", "null", "seq", "map"):
            raise _at(event, f"'{key}' has the tag '{tag}'; name Python code with class_path")
        if isinstance(event, yaml.ScalarEvent):
            is_text = tag == "str" if tag else bool(event.style)
            value: Any = event.value if is_text else unquoted(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self.children())
            value = [self.value(item, join(key, i), depth + 1) for i, item in items]
        else:
            value = self.mapping(key, depth, inline=bool(event.flow_style))
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def mapping(self, key: str, depth: int, inline: bool) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self.children():
            if not isinstance(event, yaml.ScalarEvent):
                raise _at(event, f"a key of '{key}' is not a name")
            name = event.value if event.style else Unquoted(event.value)
            if name in own:
                raise _at(event, f"duplicate key '{join(key, name)}'")
            value_event = next(self.events)
            if inline and getattr(value_event, "value", None) == "" and not value_event.style:
                advice = "inside {...} a comma ends a value, and a colon needs a space after it"
                raise _at(event, f"'{join(key, name)}' has no value; {advice}")
            own[name] = self.value(value_event, join(key, name), depth + 1)
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise InputError(f"'{join(key, '<<')}' must refer to a mapping")
            own = other | own
        return own

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event


def _at(event: Any, problem: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {problem}")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        try:
            is_plain = infer(Unquoted(text)) == text and text.lower() not in (MISSING, "none")
        except TypeMismatch:
            is_plain = False
        style = None if is_plain else "'"
        return self.represent_scalar(
            f"{_STANDARD_TAG}str", text, style if text.isprintable() else '"'
        )

    def represent_items(self, items: list[Any]) -> yaml.Node:
        inline = all(isinstance(item, int | float) for item in items)
        return self.represent_sequence(f"{_STANDARD_TAG}seq", items, flow_style=inline)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
