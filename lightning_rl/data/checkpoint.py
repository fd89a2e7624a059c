"""The checkpoint file: Lightning's dictionary, with a section and a format version of our own."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from lightning_rl.errors import InputError, RunError
from lightning_rl.files import replacing
from lightning_rl.nn.policy import Policy

SECTION = "lightning_rl"
FORMAT_VERSION = 1
_POLICY_PREFIX = "policy."


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Replace `path` in one step, so that it is whole whenever the process is killed."""
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)
    except (OSError, RuntimeError) as error:  # torch turns a failed write into a RuntimeError
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise RunError(
            f"cannot write {path}: {cause.strerror}; any earlier checkpoint there is unchanged"
        ) from None


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """The checkpoint at `path`, on the CPU. Nothing in the file is run."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the archive's checksums
            if archive.testzip():
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, EOFError, OSError, NotImplementedError, UnicodeError):
        raise InputError(f"{path} is truncated or damaged, or is not a checkpoint") from None
    except (pickle.UnpicklingError, RuntimeError):
        checkpoint = None
    section = checkpoint.get(SECTION) if isinstance(checkpoint, dict) else None
    version = section.get("format_version") if isinstance(section, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is not a lightning_rl checkpoint")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this lightning_rl reads up to "
            f"{FORMAT_VERSION}; upgrade to a newer release"
        )
    return checkpoint


def peek_section(path: Path) -> dict[str, Any] | None:
    """Our section of the checkpoint at `path`, if it is one, without reading its tensors."""
    try:
        section = torch.load(path, map_location="cpu", weights_only=True, mmap=True)[SECTION]
    except (OSError, RuntimeError, ValueError, pickle.UnpicklingError, LookupError, TypeError):
        return None
    return section if isinstance(section, dict) else None


def restore_policy(checkpoint: dict[str, Any]) -> Policy:
    """The trained policy, in evaluation mode. It may import code that the checkpoint names."""
    policy = Policy.from_blueprint(checkpoint[SECTION]["policy"])
    policy.load_state_dict(
        {
            name.removeprefix(_POLICY_PREFIX): tensor
            for name, tensor in checkpoint["state_dict"].items()
            if name.startswith(_POLICY_PREFIX)
        }
    )
    return policy.eval()


def policy_checkpoint(policy: Policy, config: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint that can be loaded, evaluated and exported, but holds no run to resume."""
    section = {"format_version": FORMAT_VERSION, "config": config, "policy": policy.blueprint()}
    return {SECTION: section, "state_dict": policy.state_dict(prefix=_POLICY_PREFIX)}
