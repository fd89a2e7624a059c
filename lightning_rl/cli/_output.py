"""Keeping standard output for the one JSON object that `--json` promises."""

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from typing import Any


@contextlib.contextmanager
def stdout_to_stderr(enabled: bool) -> Iterator[None]:
    """Redirect what Python code, C libraries and child processes print."""
    if not enabled:
        yield
        return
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


def print_json(result: Mapping[str, Any]) -> None:
    """Strict JSON: NaN and infinities become null."""
    strict = json.loads(json.dumps(dict(result), default=str), parse_constant=lambda name: None)
    print(json.dumps(strict))


def command_line(*words: object) -> str:
    """A command for the user to type, through the same entry point that they used."""
    is_script = sys.argv[0].endswith("lightning-rl")
    usual = "lightning-rl" if is_script else "python -m lightning_rl"
    return f"{os.environ.get('LIGHTNING_RL_COMMAND', usual)} {shlex.join(map(str, words))}"
