"""The checkpoint file: Lightning's dictionary, with a section and a format version of our own."""

import copy
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf

from lightning_rl import migrations, trust
from lightning_rl.data.incremental import recycling_write, save_incrementally
from lightning_rl.errors import InputError, RunError
from lightning_rl.files import atomic_write
from lightning_rl.migrations import SECTION
from lightning_rl.nn.policy import Policy
from lightning_rl.schema.masking import mask, mask_resolved
from lightning_rl.system import WINDOWS

Checkpoint = dict[str, Any]

_ARGUMENTS = ("env", "total_steps", "seed", "network", "eval", "fast_path", "dataset", "algorithm")
_ALWAYS_THERE = ("config", "settings", "policy")
_RESOLVER_CALL = re.compile(r"\$\{(?!oc\.env:|[\w.]+\})[^}]*")  # which may import anything
_POLICY_PREFIX = "policy."
PLUGIN_KEYS = ("encoder", "class_path", "init_args")  # of `network`


def write_checkpoint(checkpoint: Checkpoint, path: Path, recycle: bool = False) -> None:
    """Replace `path` in one step, so that it is whole whenever the process is killed.

    With `recycle`, the file that is replaced is kept for the next write. See `recycling_write`.
    """
    try:
        with (recycling_write if recycle else atomic_write)(path) as scratch:
            save_incrementally(checkpoint, scratch)
            _check_readable(scratch)
    except (OSError, RuntimeError) as error:  # torch turns a failed write into a RuntimeError
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise RunError(
            f"cannot write {path}: {cause.strerror}; any earlier checkpoint there is unchanged"
        ) from None


def _check_readable(path: Path) -> None:
    """Refuse what `read_checkpoint` could not open, before it replaces a good checkpoint."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    if names:
        raise RunError(
            f"a checkpoint cannot hold {', '.join(sorted(names))}; save_state and every state_dict "
            "must give only tensors and plain Python data, so convert arrays with torch.as_tensor"
        )


def read_checkpoint(path: str | Path, *, lazily: bool = False) -> Checkpoint:
    """The checkpoint at `path`, on the CPU and in the current format. Nothing in the file is run.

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
    mmap = lazily and not WINDOWS  # which cannot replace a file that is mapped
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except MemoryError:
        raise
    except Exception:
        raise InputError(f"{path} is damaged, or is not a lightning_rl checkpoint") from None
    upgrade(checkpoint, str(path))
    return checkpoint


def upgrade(checkpoint: Any, name: str) -> None:
    """Bring a loaded checkpoint to the current format in place, or refuse it by this `name`."""
    section = checkpoint.get(SECTION) if isinstance(checkpoint, dict) else None
    version = section.get("format_version") if isinstance(section, dict) else None
    if section is None or type(version) is not int or version < 1:
        raise InputError(f"{name} is not a lightning_rl checkpoint")
    if version > migrations.FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {version}, and this lightning_rl reads up to "
            f"{migrations.FORMAT_VERSION}; upgrade to a newer release"
        )
    if not all(isinstance(x, dict) for x in (section.get("policy"), checkpoint.get("state_dict"))):
        raise InputError(f"{name} is damaged: it holds no policy")
    try:
        migrations.upgrade_checkpoint(checkpoint)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{name} is damaged: it is not in format {version} ({error!r})") from None
    for key in _ALWAYS_THERE:
        if not isinstance(section.get(key), dict):
            raise InputError(f"{name} is damaged: it has no {key}")


def stored_arguments(checkpoint: Checkpoint) -> Checkpoint:
    """The keyword arguments that build the saved algorithm again."""
    stored = {key: checkpoint[SECTION]["config"][key] for key in _ARGUMENTS}
    call = _RESOLVER_CALL.search(repr(stored))
    if call and trust.permissions().is_restricted:
        raise InputError(f"it calls '{call[0]}'; if you trust the file, pass allow_imports=True")
    arguments: Any = OmegaConf.to_object(OmegaConf.create(stored))  # for `${oc.env:...}`
    settings = arguments.pop("algorithm")
    return arguments | {key: x for key, x in settings.items() if key not in ("name", "class_path")}


def in_memory(checkpoint: Checkpoint, rank: int) -> Checkpoint:
    """A lazily read checkpoint, with all but the other ranks' own state copied out of its file.

    Training must not depend on that file, which is soon replaced, perhaps from another machine.
    """
    states = (checkpoint[SECTION].get("local") or {}).get("ranks", [])
    left = {id(state): state for index, state in enumerate(states) if index != rank}
    return copy.deepcopy(checkpoint, left)


def restore_policy(checkpoint: Checkpoint) -> Policy:
    """The trained policy, in evaluation mode. It may import code that the checkpoint names."""
    policy = Policy.from_config(checkpoint[SECTION]["policy"])
    policy.load_state_dict(
        {
            name.removeprefix(_POLICY_PREFIX): tensor
            for name, tensor in checkpoint["state_dict"].items()
            if name.startswith(_POLICY_PREFIX)
        }
    )
    return policy.eval()


def recorded_configs(policy: Policy, config: dict[str, Any]) -> dict[str, Any]:
    """The `config` and `policy` of our section, without secrets, and noted as this account's."""
    described = mask(policy.get_config())
    for key in PLUGIN_KEYS:  # the other keys are sizes and choices, which the weights show
        stored = config.get("network", {}).get(key)
        if key != "encoder" or isinstance(described["network"][key], dict):
            described["network"][key] = mask_resolved(described["network"][key], stored)
    configs = {"config": mask(config), "policy": described}
    trust.remember(*configs.values())
    return configs


def policy_checkpoint(policy: Policy, config: dict[str, Any]) -> Checkpoint:
    """A checkpoint that can be loaded, evaluated and exported, but holds no run to resume."""
    section = {
        "format_version": migrations.FORMAT_VERSION,
        **recorded_configs(policy, config),
        "settings": {},
    }
    return {SECTION: section, "state_dict": policy.state_dict(prefix=_POLICY_PREFIX)}
