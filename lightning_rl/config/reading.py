"""Files, presets, mappings and overrides, merged in order. Nothing here imports torch."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_rl.config import yaml_text
from lightning_rl.config.limits import MAX_FILES
from lightning_rl.config.merging import SECTIONS, Layers
from lightning_rl.config.overrides import read_value, split_overrides
from lightning_rl.config.presets import preset_files
from lightning_rl.config.resolving import Config, resolve
from lightning_rl.errors import InputError, suggestion
from lightning_rl.files import user_path

Source = str | Path | Mapping[str, Any]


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
    """`sources` in order, then `overrides`, over `base`, which is a run's stored config."""
    reader = _Reader()
    if base is not None:
        reader.add("the stored config", base)
    for source in sources:
        if isinstance(source, Mapping):
            reader.add("", source)
        else:
            reader.add_file(*_locate(str(source), Path()))
    for key, text in split_overrides([overrides] if isinstance(overrides, str) else overrides):
        label = f"override '{key}={text[:60]}{'...' * (len(text) > 60)}'"
        with _naming(label):
            value = read_value(text)
            if value is None and key in SECTIONS:
                raise InputError(f"{key} is a section; set one of its keys, as {key}.KEY=VALUE")
            reader.layers.add(label, {key: value})
    return RawConfig(reader.layers)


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
            circle = " -> ".join([*self.open_files.values(), label])
            raise InputError(f"{label}: extends goes in a circle: {circle}")
        if self.files_read > MAX_FILES:
            raise InputError(f"{label}: a config may be made of at most {MAX_FILES} files")
        with _naming(label):
            values = yaml_text.read_file(file)
        self.open_files[identity] = label
        self.add(label, values, file.parent)
        del self.open_files[identity]

    def add(self, label: str, values: Mapping[str, Any], folder: Path = Path()) -> None:
        parents = values.get("extends") or []
        for parent in parents if isinstance(parents, list) else [parents]:
            with _naming(label):
                if not isinstance(parent, str | Path):
                    raise InputError("extends must be a file, a preset, or a list of them")
                located = _locate(str(parent), folder, "extends: ")
            self.add_file(*located)
        with _naming(label):
            self.layers.add(label, {key: values[key] for key in values if key != "extends"})


def _locate(name: str, folder: Path, context: str = "") -> tuple[str, Path]:
    """The name to show for a file or preset, and its file. A file of that name wins."""
    file = folder / user_path(name)
    is_folder = os.path.isdir(file)  # noqa: PTH112 (pathlib raises for an overlong name)
    if os.path.lexists(file) and not is_folder:
        return str(file), file
    presets = preset_files()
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
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}" if label else str(error)) from None
