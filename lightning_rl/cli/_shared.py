"""Arguments and output that several commands share."""

import argparse
import contextlib
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from lightning_rl.system import WINDOWS

ALLOW_IMPORTS = "--allow-imports"


def add_checkpoint_argument(parser: argparse.ArgumentParser) -> None:
    """Add the `--checkpoint` of a command that works on a saved agent."""
    parser.add_argument(
        "--checkpoint", required=True, metavar="CKPT", help="a file, or an MLflow run id (its best)"
    )
    add_allow_imports_argument(parser)


def add_allow_imports_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--allow-imports`, which gives `args.allow_imports` as the Python API takes it."""
    parser.add_argument(
        ALLOW_IMPORTS,
        action=_AllowImports,
        nargs="?",
        default=False,
        metavar="MODULE,FILE,...",
        help="let a checkpoint or dataset from elsewhere run this code; with no list, any code",
    )


class _AllowImports(argparse.Action):
    def __call__(self, parser: Any, args: Any, values: Any, option: str | None = None) -> None:
        before = args.allow_imports
        is_all = before is True or not values
        args.allow_imports = is_all or [*(before or ()), *values.split(",")]


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Redirect what Python code, C libraries and child processes print, to keep `--json` clean."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def print_json(result: Mapping[str, object]) -> None:
    """Strict JSON: NaN and infinities become null."""
    strict = json.loads(json.dumps(dict(result), default=str), parse_constant=lambda name: None)
    print(json.dumps(strict))


def command_line(*words: object) -> str:
    """A command for the user to type, through the same entry point that they used."""
    is_script = sys.argv[0].endswith(("lightning-rl", "lightning-rl.exe"))
    usual = "lightning-rl" if is_script else "python -m lightning_rl"
    join = subprocess.list2cmdline if WINDOWS else shlex.join
    return f"{os.environ.get('LIGHTNING_RL_COMMAND', usual)} {join(map(str, words))}"
