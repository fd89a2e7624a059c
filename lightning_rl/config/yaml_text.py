"""YAML to dicts and lists whose unquoted values are still text, and back.

YAML loaders decide a value's type from its spelling alone, which turns `010` into 8, `1:30` into
90 and the run name `1.10` into 1.1. Here that waits until the type of the setting is known.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from lightning_rl.config.merging import MAX_DEPTH
from lightning_rl.errors import InputError
from lightning_rl.files import decode
from lightning_rl.schema.convert import join
from lightning_rl.schema.scalars import TypeMismatch, Unquoted, infer

MISSING = "???"
MAX_FILE_BYTES = 256 * 1024

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
_UNQUOTED_TAG = "!unquoted"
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
    pasted = _NO_BREAK_SPACE.search(text)
    if pasted:
        line = text.count("\n", 0, pasted.start()) + 1
        raise InputError(f"line {line} has a no-break space (U+00A0); type a plain space instead")
    try:
        documents = [x for x in yaml.load_all(text, _Loader) if x is not None]
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_error(error, text)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"not YAML text: {str(error).splitlines()[0]}") from None
    if len(documents) > 1:
        raise InputError("there are several YAML documents, separated by '---'; keep one")
    return documents[0] if documents else None


def unquoted(text: str) -> Unquoted | None:
    """A value that was typed without quotes. Only YAML's spellings of null are read at once."""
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


class _Loader(_SafeLoader):
    """Leaves unquoted values as text, limits nesting, and refuses duplicate keys and other tags."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {None: [(_UNQUOTED_TAG, re.compile(""))]}
    yaml_constructors: ClassVar[dict[Any, Any]] = {}

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth = 0
        self.key = ""  # the dotted key being constructed, for messages

    def descend_resolver(self, parent: yaml.Node, index: object) -> None:
        """Called by PyYAML before it reads each node."""
        if self.depth > MAX_DEPTH:
            raise _error_at(parent, f"a config may be nested at most {MAX_DEPTH} deep")
        self.depth += 1

    def ascend_resolver(self) -> None:
        self.depth -= 1

    def construct_node(self, node: yaml.Node) -> object:
        tag = node.tag.removeprefix(_STANDARD_TAG)
        if tag not in (_UNQUOTED_TAG, "str", "int", "float", "bool", "null", "seq", "map"):
            problem = f"'{self.key}' has the tag '{tag}'; name Python code with class_path"
            raise _error_at(node, problem)
        if isinstance(node, yaml.MappingNode):
            return self.construct_entries(node)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node)
        return node.value if tag == "str" else unquoted(node.value)

    def construct_entries(self, node: yaml.MappingNode) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        section = self.key
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error_at(key, f"a key of '{section}' is not a name")
            self.key = join(section, key.value)
            if key.value in entries:
                raise _error_at(key, f"duplicate key '{self.key}'")
            if node.flow_style and value.value == "" and not value.style:
                advice = "inside {...} a comma ends a value, and a colon needs a space after it"
                raise _error_at(key, f"'{self.key}' has no value; {advice}")
            entries[key.value if key.style else Unquoted(key.value)] = self.construct_object(value)
        self.key = section
        # PyYAML's own handling of `<<` keeps repeated keys, which aliases can multiply.
        merged = entries.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise _error_at(node, f"'{join(section, '<<')}' must refer to a mapping")
            entries = other | entries
        return entries


_Loader.add_constructor(None, _Loader.construct_node)


def _error_at(node: yaml.Node, problem: str) -> InputError:
    return InputError(f"line {node.start_mark.line + 1}: {problem}")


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
