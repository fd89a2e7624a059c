"""The command line. Each other module here is the command of its name.

A command has a docstring, `add_arguments(parser)`, `run(args)`, which returns the JSON fields, and
optionally `describe(result)`, which returns the text to print without `--json`. With
`TAKES_OVERRIDES` it also gets `args.overrides`. Commands import libraries inside `run`, so that
`--help` is fast.
"""

import argparse
import importlib
import io
import logging
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from contextlib import nullcontext

from lightning_rl import __version__
from lightning_rl.cli._shared import ALLOW_IMPORTS, print_json, stdout_to_stderr
from lightning_rl.errors import InputError, RunError
from lightning_rl.system import WINDOWS
from lightning_rl.training.heap import collect_rarely


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command.

    Args:
        argv: The words after the program's name. The default is `sys.argv[1:]`.

    Returns:
        The exit status: 0 for success, 1 for a failed run, 2 for bad input, and 128 plus the
        signal's number for a run that a signal stopped.
    """
    args = _parse(argv)
    collect_rarely()
    for stream in (sys.stdout, sys.stderr):  # so that `--print_config > file` can be read back
        if WINDOWS and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    messages = logging.StreamHandler()
    messages.setFormatter(logging.Formatter("warning: %(message)s"))
    package_logger = logging.getLogger("lightning_rl")
    package_logger.addHandler(messages)
    try:
        with stdout_to_stderr() if args.json else nullcontext():
            result = args.command.run(args)
    except (InputError, RunError) as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except SystemExit as error:
        print(f"error: {RunError.for_exit(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("stopped", file=sys.stderr)
        return 130
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        package_logger.removeHandler(messages)
    if result is not None and args.json:
        print_json(result)
    elif result is not None and hasattr(args.command, "describe"):
        encoding = sys.stdout.encoding or "utf-8"
        print(args.command.describe(result).encode(encoding, "backslashreplace").decode(encoding))
    return args.exit_status


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "lightning-rl", description="Reinforcement-learning experiments on PyTorch Lightning."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{__name__}.{found.name}")
        takes_overrides = getattr(module, "TAKES_OVERRIDES", False)
        command = commands.add_parser(
            found.name,
            help=(module.__doc__ or "").splitlines()[0],
            description=module.__doc__,
            epilog="Override any config key with a.b=1 or --a.b 1." if takes_overrides else None,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(command=module, takes_overrides=takes_overrides, exit_status=0)
    words = list(sys.argv[1:] if argv is None else argv)
    for index, word in enumerate(words[:-1]):
        if word == ALLOW_IMPORTS and "=" in words[index + 1]:  # an override, and not its value
            words[index] += "="
    args, rest = parser.parse_known_args(words)
    if rest and not args.takes_overrides:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.overrides = rest
    return args
