"""Opening what an earlier run stored."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lightning_rl import trust
from lightning_rl.algorithms.federation.saved import client_checkpoint
from lightning_rl.config import read_config
from lightning_rl.config.interpolation import Interpolation
from lightning_rl.config.merging import child
from lightning_rl.config.sources import split_overrides
from lightning_rl.data.checkpoint import SECTION, read_checkpoint
from lightning_rl.errors import InputError
from lightning_rl.files import check_output, user_path
from lightning_rl.mapf.shipped import NAMED_CHECKPOINTS
from lightning_rl.schema.masking import is_masked, unmask
from lightning_rl.tracking import find_checkpoint
from lightning_rl.tracking.uri import runs_folder


@dataclass
class SavedRun:
    path: Path
    checkpoint: dict[str, Any]
    reference: str = ""  # what the user called it
    recorded: tuple[object, ...] = (None,)  # its configs as they were read, for `trust`

    @property
    def config(self) -> dict[str, Any]:
        return self.checkpoint[SECTION]["config"]

    @property
    def device(self) -> str | None:
        """The type of device that it was trained on, such as `cuda`."""
        return (self.checkpoint[SECTION].get("local") or {}).get("device")

    @contextmanager
    def trusted(self) -> Iterator[None]:
        """Within this block, import only what this file may name, or what the user has allowed."""
        with trust.allowing(self._project_code()), trust.reading(*self.recorded):
            yield

    def _project_code(self) -> list[str]:
        """The current folder's files and folders, if the checkpoint is where its runs save.

        A project may have moved to another account. What holds the checkpoint, and so may have
        come with it, is left out, and so is a virtual environment.
        """
        project, configured = Path.cwd(), child(self.config.get("checkpoint"), "dir")
        folder = user_path(str(configured)).resolve() if configured else runs_folder().resolve()
        if self.path.parent == project or not self.path.is_relative_to(folder):
            return []
        left_out = self.path, Path(sys.prefix).resolve()
        entries = (entry.resolve() for entry in project.iterdir())
        return [str(x) for x in entries if not any(path.is_relative_to(x) for path in left_out)]


def open_saved(
    reference: str | Path,
    overrides: Sequence[str] = (),
    prefer: Literal["last", "best"] = "best",
    *,
    lazily: bool = False,
    uri: str | None = None,
) -> SavedRun:
    """A checkpoint file or folder, or that of an MLflow run in `uri` or the store of `overrides`.

    With `@client_N` after it, that client's policy and env out of a federation's checkpoint.
    """
    client = re.fullmatch(r"(.+)@client_([0-9]{1,9})", str(reference))
    if client and not Path(reference).exists():
        whole = open_saved(client[1], overrides, prefer, uri=uri)
        own = client_checkpoint(whole.checkpoint, int(client[2]), whole.path)
        with trust.reading(*whole.recorded):
            trust.remember(own[SECTION]["config"])
        return SavedRun(whole.path, own, recorded=whole.recorded)
    uri = uri or child(
        read_config([], _of("tracking", overrides)).layers.values.get("tracking"), "uri"
    )
    source = NAMED_CHECKPOINTS.get(str(reference), reference)
    path = find_checkpoint(source, uri and str(uri), prefer).resolve()
    checkpoint = read_checkpoint(path, lazily=lazily)
    section = checkpoint[SECTION]
    recorded = section["config"], section["policy"]
    if is_masked(section["policy"].get("network")):
        section["policy"] = _with_secrets(*recorded, overrides)
    return SavedRun(path, checkpoint, str(reference), recorded)


def _of(section: str, overrides: Sequence[str]) -> list[str]:
    """The overrides of one section."""
    pairs = split_overrides([overrides] if isinstance(overrides, str) else overrides)
    return [f"{key}={text}" for key, text in pairs if key.partition(".")[0] == section]


def _with_secrets(
    config: dict[str, Any], policy: dict[str, Any], overrides: Sequence[str]
) -> dict[str, Any]:
    """The policy's config, with what variables and overrides give for its masked arguments."""
    with suppress(InputError):  # what stays masked is refused if the policy is built
        values = read_config([], overrides, base=config).layers.values
        network = Interpolation({"network": values["network"]}, values).result["network"]
        return policy | {"network": unmask(policy["network"], network)}
    return policy


def open_to_shrink(reference: str | Path, out: Path, overrides: Sequence[str]) -> SavedRun:
    """A checkpoint whose policy will be written, changed and without its run, to `out`."""
    check_output(out, ".ckpt")
    saved = open_saved(reference, overrides)
    if out.exists() and out.samefile(saved.path):
        raise InputError(f"{out} is the checkpoint being read; write to another file")
    return saved
