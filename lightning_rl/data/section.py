"""Our section of a checkpoint, read without torch, so that the uploader need not import it."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

from lightning_rl.migrations import SECTION, upgrade_section


class _Skipped:
    """Stands for whatever is not plain data, so nothing that the file names is imported or run."""

    def _ignore(self, *arguments: Any) -> None:
        pass

    __init__ = __setitem__ = __setstate__ = _ignore


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Skipped

    def persistent_load(self, storage: Any) -> None:
        return None


def peek_section(path: Path) -> dict[str, Any] | None:
    """The plain data in our section of the checkpoint at `path`, if it is one."""
    try:
        with zipfile.ZipFile(path) as archive:
            (name,) = (x for x in archive.namelist() if x.endswith("/data.pkl"))
            section = _PlainData(archive.open(name)).load()[SECTION]
        upgrade_section(section)
    except Exception:  # damage can raise almost anything
        return None
    return section
