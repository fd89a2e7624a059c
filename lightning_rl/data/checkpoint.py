"""The checkpoint file: Lightning's dictionary, with a section and a format version of our own."""

import copy
import zipfile
from pathlib import Path
from typing import Any

import torch

from lightning_rl.data.section import SECTION
from lightning_rl.errors import InputError, RunError
from lightning_rl.files import replacing
from lightning_rl.nn.policy import Policy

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


def read_checkpoint(path: str | Path, *, lazily: bool = False) -> dict[str, Any]:
    """The checkpoint at `path`, on the CPU. Nothing in the file is run.

    With `lazily`, its tensors stay in the file until they are read. See `in_memory`.
    """
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the archive's checksums
            if archive.testzip():
                raise zipfile.BadZipFile
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror}") from None
    except Exception:  # damage can raise almost anything
        raise InputError(f"{path} is truncated or damaged, or is not a checkpoint") from None
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
    except MemoryError:
        raise
    except Exception:
        raise InputError(f"{path} is damaged, or is not a lightning_rl checkpoint") from None
    section = checkpoint.get(SECTION) if isinstance(checkpoint, dict) else None
    if not (
        isinstance(section, dict) and isinstance(version := section.get("format_version"), int)
    ):
        raise InputError(f"{path} is not a lightning_rl checkpoint")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this lightning_rl reads up to "
            f"{FORMAT_VERSION}; upgrade to a newer release"
        )
    if not all(isinstance(x, dict) for x in (section.get("policy"), checkpoint.get("state_dict"))):
        raise InputError(f"{path} is damaged: it holds no policy")
    return checkpoint


def in_memory(checkpoint: dict[str, Any], rank: int) -> dict[str, Any]:
    """A lazily read checkpoint, with all but the other ranks' own state copied out of its file.

    Training must not depend on that file, which is soon replaced, perhaps from another machine.
    """
    states = (checkpoint[SECTION].get("local") or {}).get("ranks", [])
    left = {id(state): state for index, state in enumerate(states) if index != rank}
    return copy.deepcopy(checkpoint, left)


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
