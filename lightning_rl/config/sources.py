"""Reading a config from files, presets, mappings and overrides. Nothing here imports torch."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_rl.config import yaml_text
from lightning_rl.config.merging import SECTIONS, STORED, Layers
from lightning_rl.config.resolving import Config, resolve
from lightning_rl.errors import InputError, suggestion
from lightning_rl.files import user_path

Source = str | Path | Mapping[str, Any]
MAX_FILES = 32


@dataclass(frozen=True)
class RawConfig:
    """What the user gave, merged but not yet checked."""

    layers: Layers

    def resolve(self) -> Config:
        """Check every key and fill in the defaults. This imports torch."""
        return resolve(self.layers)


def read_config(
    sources: Sequence[Source], overrides: Sequence[str] = (), base: Mapping[str, Any] | None = None
) -> RawConfig:
    """Read and merge the sources of a config. Later ones win.

    Args:
        sources: YAML files, presets such as `ppo/cartpole`, and mappings.
        overrides: Command-line words such as `seed=1`, applied after `sources`.
        base: The stored config of a run, applied before `sources`.

    Returns:
        The merged values, whose `resolve` gives a `Config`.

    Raises:
        InputError: A file or an override cannot be read.
    """
    reader = _Reader()
    if base is not None:
        reader.add(STORED, base)
    for source in sources:
        if isinstance(source, Mapping):
            reader.add("", source)
        else:
            reader.add_file(*_locate(str(source), Path()))
    for key, text in split_overrides([overrides] if isinstance(overrides, str) else overrides):
        label = f"override '{key}={text[:60]}{'...' * (len(text) > 60)}'"
        with _prefix_errors(label):
            # Lists, mappings and quoted text are YAML. All else is as typed, `#` and `: ` included.
            is_yaml = text.startswith(("[", "{", "'", '"'))
            value = yaml_text.load(text) if is_yaml else yaml_text.unquoted(text)
            if value is None and key in SECTIONS:
                raise InputError(f"{key} is a section; set one of its keys, as {key}.KEY=VALUE")
            reader.layers.add(label, {key: value})
    return RawConfig(reader.layers)


def split_overrides(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The dotted key and the value's text of each `a.b=1`, `--a.b 1` or `--a.b=1`."""
    remaining = iter(arguments)
    for argument in remaining:
        key, equals, text = argument.removeprefix("--").partition("=")
        if not equals:
            following = next(remaining, None) if argument.startswith("--") else None
            if following is None or following.startswith("--"):
                raise InputError(f"override '{argument}' has no value; write {key}=VALUE")
            text = following
        yield key.strip(), text.strip()


def list_presets() -> dict[str, str]:
    """List the configs that ship with the package.

    Returns:
        The description of each preset, by its name `<algorithm>/<task>`.
    """
    return {name: _first_comment(file) for name, file in _preset_files().items()}


def _preset_files() -> dict[str, Path]:
    """Each preset's file: inside the package in a wheel, beside it in a clone."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {f"{file.parent.name}/{file.stem}": file for file in sorted(folder.glob("*/*.yaml"))}


def _first_comment(file: Path) -> str:
    lines = file.read_text(encoding="utf-8").splitlines()
    return next((line.lstrip("#").strip() for line in lines if line.startswith("#")), "")


class _Reader:
    """Adds each source after those it extends."""

    def __init__(self) -> None:
        self.layers = Layers()
        self.open_files: dict[Path, str] = {}
        self.files_read = 0

    def add_file(self, label: str, file: Path) -> None:
        identity = file.resolve()
        self.files_read += 1
        if identity in self.open_files:
            cycle = " -> ".join([*self.open_files.values(), label])
            raise InputError(f"{label}: extends forms a cycle: {cycle}")
        if self.files_read > MAX_FILES:
            raise InputError(f"{label}: a config may be made of at most {MAX_FILES} files")
        with _prefix_errors(label):
            values = yaml_text.read_file(file)
        self.open_files[identity] = label
        self.add(label, values, file.parent)
        del self.open_files[identity]

    def add(self, label: str, values: Mapping[str, Any], folder: Path = Path()) -> None:
        parents = values.get("extends") or []
        for parent in parents if isinstance(parents, list) else [parents]:
            with _prefix_errors(label):
                if not isinstance(parent, str | Path):
                    raise InputError("extends must be a file, a preset, or a list of them")
                located = _locate(str(parent), folder, "extends: ")
            self.add_file(*located)
        with _prefix_errors(label):
            self.layers.add(label, {key: values[key] for key in values if key != "extends"})


def _locate(name: str, folder: Path, context: str = "") -> tuple[str, Path]:
    """The name to show for a file or preset, and its file. A file of that name wins."""
    file = folder / user_path(name)
    is_folder = os.path.isdir(file)  # noqa: PTH112 (pathlib raises for an overlong name)
    if os.path.lexists(file) and not is_folder:
        return str(file), file
    presets = _preset_files()
    preset = name.lower().removesuffix(".yaml")
    if preset in presets:
        return preset, presets[preset]
    if is_folder:
        raise InputError(f"{context}'{name}' is a folder, not a config file")
    neighbours = file.parent.glob("*.y*ml") if os.path.lexists(file.parent) else ()
    nearby = [str(Path(name).with_name(other.name)) for other in neighbours]
    advice = suggestion(name, [*presets, *nearby]) or "; the presets command lists the presets"
    raise InputError(f"{context}there is no file or preset '{name}'{advice}")


@contextmanager
def _prefix_errors(label: str) -> Iterator[None]:
    """Begin the message of an `InputError` with the name of its source."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}" if label else str(error)) from None
