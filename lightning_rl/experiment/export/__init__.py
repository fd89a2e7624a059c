"""`export`: a trained policy, as a file that runs without this package."""

import importlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_rl import trust
from lightning_rl.errors import InputError, RunError, require_extra, suggestion
from lightning_rl.files import user_path

# The modules that each format needs. Its writer is this package's module `to_<format>`, with
# `check_target(path)` and `write(policy, path)`, which returns more JSON fields.
logger = logging.getLogger(__name__)

FORMATS = {
    "onnx": ("onnx", "onnxscript"),
    "nir": ("nir",),
    "mlflow": ("onnx", "onnxscript", "onnxruntime"),
}


def export(
    checkpoint: str | Path,
    out: str | Path,
    format: str = "onnx",
    overrides: Sequence[str] = (),
    *,
    allow_imports: trust.AllowImports = False,
) -> dict[str, Any]:
    """Write a trained agent's greedy policy to a file.

    Args:
        checkpoint: A checkpoint, or the id of an MLflow run, whose best checkpoint is used.
        out: The file to write, or for `mlflow` a new or empty folder.
        format: `"onnx"`, `"nir"` or `"mlflow"`.
        overrides: Only `tracking.uri=...`, to find a run, and the network's masked arguments.
        allow_imports: The modules, files or folders that a checkpoint from elsewhere may import
            code from, or True for any.

    Returns:
        The fields of `export --json`.

    Raises:
        InputError: If the format cannot express the policy, or an argument is invalid.
        RunError: If the file cannot be written.
    """
    if format not in FORMATS:
        raise InputError(f"unknown format '{format}'{suggestion(format, FORMATS)}")
    for module in FORMATS[format]:
        require_extra("export", module, f"export to {format}")
    # Not at the top: the command line reads `FORMATS` for `--help`, which must not wait for torch.
    from lightning_rl.config import read_config
    from lightning_rl.data.checkpoint import restore_policy
    from lightning_rl.experiment.saved import open_saved
    from lightning_rl.schema.masking import is_masked

    writer = importlib.import_module(f"{__name__}.to_{format}")
    path = user_path(out).absolute()
    writer.check_target(path)
    saved = open_saved(checkpoint, overrides)
    given = read_config([], overrides, base=saved.config).layers.given
    unused = given.keys() - {"tracking", *(["network"] if is_masked(saved.recorded[1]) else [])}
    if unused:
        raise InputError(
            f"'{min(unused)}' cannot change a trained policy; export takes only tracking.uri"
        )
    with trust.allowing(allow_imports), saved.trusted():
        policy = restore_policy(saved.checkpoint)
    if getattr(policy, "drives_a_fleet", False):
        raise InputError("a pico policy cannot be exported; run it with solve or lightning_rl.load")
    if policy.acts_greedily is False:
        logger.warning(
            "this agent scored better sampled, and the export acts greedily; to score it as "
            "exported, run evaluate with eval.greedy=true"
        )
    try:
        return {"format": format, "path": str(path), **writer.write(policy, path)}
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from None
