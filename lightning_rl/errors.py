"""The failures that are reported as one message rather than as a traceback."""

import contextlib
import difflib
import importlib.util
import traceback
from collections.abc import Iterable, Iterator


class InputError(ValueError):
    """A config, file or environment cannot be used. The command line exits with status 2."""


class SettingError(InputError):
    """An `InputError` about one dotted config key, so that the file that set it can be named.

    Args:
        key: The dotted key, such as `algorithm.lr`.
        message: The whole message, which should name the key too.
    """

    def __init__(self, key: str, message: str) -> None:
        super().__init__(key, message)
        self.key = key
        self.message = message

    def __str__(self) -> str:
        return self.message


class RunError(RuntimeError):
    """A run cannot continue, for the stated cause. The command line exits with status 1."""

    @classmethod
    def for_exit(cls, error: SystemExit) -> "RunError":
        """The error for a `sys.exit` in the user's code, which must not look like success."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{frame.filename}, line {frame.lineno}"
        failure = cls(f"an env or plug-in ended the run with sys.exit({error.code!r}) at {where}")
        for note in getattr(error, "__notes__", ()):
            failure.add_note(note)
        return failure


@contextlib.contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Put `prefix: ` before the message of an `InputError`, unless it already names a setting."""
    try:
        yield
    except SettingError:
        raise
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """` (did you mean 'x'?)` for the choice nearest to `word`, or nothing if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" (did you mean '{by_lower_case[nearest[0]]}'?)" if nearest else ""


def missing_extra(extra: str, purpose: str) -> InputError:
    """The error for a feature whose optional dependencies are not installed."""
    return InputError(
        f"{purpose} needs the '{extra}' extra; in a clone of lightning_rl, run "
        f'pip install ".[{extra}]" (or put LIGHTNING_RL_EXTRAS={extra} before scripts/run)'
    )


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise `InputError` if the top-level `module`, which `extra` installs, is missing."""
    if importlib.util.find_spec(module) is None:
        raise missing_extra(extra, purpose)
