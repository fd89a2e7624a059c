"""Arguments and output that several commands share."""

import argparse
import contextlib
import json
import os
import shlex
import sys
from collections.abc import Iterator, Mapping


def add_checkpoint_argument(parser: argparse.ArgumentParser) -> None:
    """Add the `--checkpoint` of a command that works on a saved agent."""
    parser.add_argument(
        "--checkpoint", required=True, metavar="CKPT", help="a file, or an MLflow run id (its best)"
    )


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
    is_script = sys.argv[0].endswith("lightning-rl")
    usual = "lightning-rl" if is_script else "python -m lightning_rl"
    return f"{os.environ.get('LIGHTNING_RL_COMMAND', usual)} {shlex.join(map(str, words))}"
