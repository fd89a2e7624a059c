"""Lifelong goal lists in JSON: for each agent, a list of `[row, column]` pairs."""

import json
from pathlib import Path

from lightning_rl.errors import InputError
from lightning_rl.files import decode, user_path
from lightning_rl.mapf.instance import Instance
from lightning_rl.mapf.lifelong import checked_lifelong


def with_goal_file(instance: Instance, path: Path) -> Instance:
    """The instance with the file's first lists as its goals. A saved plan's `goals` will do."""
    try:
        lists = json.loads(decode(user_path(path).read_bytes()).strip() or "[]")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if isinstance(lists, dict):
        lists = lists.get("goals")
    if isinstance(lists, list):
        lists = lists[: len(instance.starts)]
    try:
        return checked_lifelong(instance.grid, instance.starts, lists)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
