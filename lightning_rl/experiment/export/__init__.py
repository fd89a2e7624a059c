"""`export`: a trained policy, as a file that runs without this package."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_rl.errors import InputError, RunError, require_extra, suggestion
from lightning_rl.files import user_path

# The modules that each format needs. Its writer is this package's module `to_<format>`, with
# `check_target(path)` and `write(policy, path)`, which returns more JSON fields.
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
) -> dict[str, Any]:
    """Write the greedy policy of a checkpoint, or of an MLflow run's best, to `out`.

    Returns the fields of `export --json`. The one use of `overrides` is `tracking.uri`, to find a
    run. A policy with a part of the user's own imports that code, so export only what you trust.
    """
    if format not in FORMATS:
        raise InputError(f"unknown format '{format}'{suggestion(format, FORMATS)}")
    for module in FORMATS[format]:
        require_extra("export", module, f"export to {format}")
    # Not at the top: the command line reads `FORMATS` for `--help`, which must not wait for torch.
    from lightning_rl.config import read_config
    from lightning_rl.data.checkpoint import restore_policy
    from lightning_rl.experiment.saved import open_saved

    if unused := set(read_config([], overrides).layers.values) - {"tracking"}:
        raise InputError(
            f"'{min(unused)}' cannot change a trained policy; export takes only tracking.uri"
        )
    writer = importlib.import_module(f"{__name__}.to_{format}")
    path = user_path(out).absolute()
    writer.check_target(path)
    saved = open_saved(checkpoint, overrides)
    policy = restore_policy(saved.checkpoint)
    if getattr(policy, "drives_a_fleet", False):
        raise InputError("a pico policy cannot be exported; run it with solve or lightning_rl.load")
    try:
        return {"format": format, "path": str(path), **writer.write(policy, path)}
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from None
