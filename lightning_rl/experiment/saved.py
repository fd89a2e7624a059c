"""Opening what an earlier run stored."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lightning_rl.algorithms.federation.saved import client_checkpoint
from lightning_rl.config import read_config
from lightning_rl.config.merging import child
from lightning_rl.data.checkpoint import SECTION, read_checkpoint
from lightning_rl.errors import InputError
from lightning_rl.files import check_output
from lightning_rl.mapf.shipped import NAMED_CHECKPOINTS
from lightning_rl.tracking import find_checkpoint


@dataclass
class SavedRun:
    path: Path
    checkpoint: dict[str, Any]
    reference: str = ""  # what the user called it

    @property
    def config(self) -> dict[str, Any]:
        return self.checkpoint[SECTION]["config"]

    @property
    def device(self) -> str | None:
        """The type of device that it was trained on, such as `cuda`."""
        return (self.checkpoint[SECTION].get("local") or {}).get("device")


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
        return SavedRun(whole.path, client_checkpoint(whole.checkpoint, int(client[2]), whole.path))
    uri = uri or child(read_config([], overrides).layers.values.get("tracking"), "uri")
    source = NAMED_CHECKPOINTS.get(str(reference), reference)
    path = find_checkpoint(source, uri and str(uri), prefer).resolve()
    return SavedRun(path, read_checkpoint(path, lazily=lazily), str(reference))


def open_to_shrink(reference: str | Path, out: Path, overrides: Sequence[str]) -> SavedRun:
    """A checkpoint whose policy will be written, changed and without its run, to `out`."""
    check_output(out, ".ckpt")
    saved = open_saved(reference, overrides)
    if out.exists() and out.samefile(saved.path):
        raise InputError(f"{out} is the checkpoint being read; write to another file")
    return saved
