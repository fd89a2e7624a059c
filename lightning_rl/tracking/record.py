"""The tags and parameters of an MLflow run."""

import getpass
import json
import platform
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from typing import Any

from lightning_rl import __version__
from lightning_rl.errors import SettingError
from lightning_rl.schema.flat import CHANGED_PREFIX, flatten, redacted
from lightning_rl.schema.masking import mask

KEY_TAG = "lightning_rl.key"  # names a run before the store has given it an id
ATTEMPTS_TAG = "lightning_rl.attempts"  # when it was started and resumed, in milliseconds
KIND_TAG = "lightning_rl.kind"  # on runs that train nothing: "sweep" or "comparison"
PRUNED_TAG = "lightning_rl.pruned"  # a search stopped it, at this step
NESTING_TAG = "mlflow.parentRunId"  # the UI shows a run under this one
FORKED_FROM_TAG = "lightning_rl.forked_from"  # the run whose checkpoint this one went on from
FORKED_AT_TAG = "lightning_rl.forked_at"  # that checkpoint's step
POSITION_TAG = "lightning_rl.position"  # of the last.ckpt on a server; see `lineage`

_PACKAGES = ("torch", "pytorch-lightning", "gymnasium", "numpy", "mlflow", "omegaconf")


def check_is_text(config: Mapping[str, Any]) -> None:
    """Raise `SettingError` for a value that is not valid UTF-8, which no store accepts."""
    for key, value in flatten(redacted(config)).items():
        if re.search("[\ud800-\udfff]", value):
            raise SettingError(key, f"{key} is not valid UTF-8: {json.dumps(value)}")


def current_params(params: Mapping[str, str], tags: Mapping[str, str]) -> dict[str, str]:
    """Return a run's parameters, with the changes that its resumes made."""
    changes = {
        key.removeprefix(CHANGED_PREFIX): value
        for key, value in tags.items()
        if key.startswith(CHANGED_PREFIX)
    }
    return {key: _masked_param(key, text) for key, text in {**params, **changes}.items()}


def _masked_param(key: str, text: str) -> str:
    """Another program may have logged a secret. A parameter spells numbers and null as text."""
    is_literal = re.fullmatch(r"null|true|false|-?[0-9.]{1,6}|\[\]", text)
    return text if is_literal else mask(text, key)


def attempts(tags: Mapping[str, str]) -> list[int]:
    """Return the times at which a run was started and resumed, in milliseconds."""
    return [int(time) for time in tags.get(ATTEMPTS_TAG, "").split(",") if time.isdecimal()]


def is_claimed(tags: Mapping[str, str]) -> bool:
    """Return whether a `fit`, a sweep or a comparison already records to the run."""
    return KEY_TAG in tags or KIND_TAG in tags


def fork_tags(parent: Mapping[str, Any] | None) -> dict[str, str]:
    """Return the tags that name a fork's parent: by its MLflow id, or else by its key."""
    if parent is None:
        return {}
    run_id = parent.get("run_id")
    tags = {FORKED_FROM_TAG: run_id or parent.get("key"), FORKED_AT_TAG: parent.get("env_steps")}
    return flatten(tags | ({NESTING_TAG: run_id} if run_id else {}))


def provenance() -> dict[str, str]:
    """Return tags for the user, the package versions, and the current folder's git commit."""
    tags = {"version.lightning_rl": __version__, "version.python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            tags[f"version.{package}"] = metadata.version(package)
    with suppress(KeyError, OSError):
        tags["mlflow.user"] = getpass.getuser()
    with suppress(OSError, subprocess.SubprocessError):
        tags["mlflow.source.git.commit"] = _git("rev-parse", "HEAD")
        tags["git.dirty"] = json.dumps(bool(_git("status", "--porcelain", "--untracked-files=no")))
    return tags


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    done = subprocess.run(command, capture_output=True, timeout=5, check=True)
    return done.stdout.decode(errors="replace").strip()
