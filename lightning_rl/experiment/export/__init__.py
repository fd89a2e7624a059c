"""`export`: a trained policy, as a file that runs without this package."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from lightning_rl import trust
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
    *,
    allow_imports: trust.AllowImports = False,
) -> dict[str, Any]:
    """Write a trained agent's policy to a file. It is greedy or samples as `agent.act` does.

    Args:
        checkpoint: A checkpoint, or the id of an MLflow run, whose best checkpoint is used.
        out: The file to write, or for `mlflow` a new or empty folder.
        format: `"onnx"`, `"nir"` or `"mlflow"`.
        overrides: Only `eval.greedy=...`, to choose that mode, `tracking.uri=...`, to find a run,
            and the network's masked arguments.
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
    from lightning_rl.schema.convert import convert
    from lightning_rl.schema.masking import is_masked

    writer = importlib.import_module(f"{__name__}.to_{format}")
    path = user_path(out).absolute()
    writer.check_target(path)
    saved = open_saved(checkpoint, overrides)
    given = read_config([], overrides, base=saved.config).layers.given
    evaluation = given.get("eval", {})
    keys = {*given.keys() - {"eval"}, *(f"eval.{key}" for key in evaluation)}
    unused = keys - {"tracking", "eval.greedy", *["network"] * is_masked(saved.recorded[1])}
    if unused:
        raise InputError(
            f"'{min(unused)}' cannot change a trained policy; export takes only eval.greedy and "
            "tracking.uri"
        )
    greedy = convert(bool | Literal["auto"], evaluation.get("greedy", "auto"), "eval.greedy")
    with trust.allowing(allow_imports), saved.trusted():
        policy = restore_policy(saved.checkpoint)
    if getattr(policy, "drives_a_fleet", False):
        raise InputError("a pico policy cannot be exported; run it with solve or lightning_rl.load")
    if greedy != "auto":
        policy.acts_greedily = greedy
    if not (policy.is_greedy_by_default or policy.is_stochastic):
        raise InputError("this policy samples only to explore, so its export is always greedy")
    try:
        described = writer.write(policy, path) | {"greedy": policy.is_greedy_by_default}
        return {"format": format, "path": str(path), **described}
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from None
