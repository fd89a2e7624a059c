"""List the ready-made configs."""

import argparse
from collections.abc import Mapping
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments of its own."""


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.config import list_presets

    return {"presets": list_presets()}


def describe(result: Mapping[str, Any]) -> str:
    width = max(map(len, result["presets"]))
    return "\n".join(f"{name:<{width}}  {text}" for name, text in result["presets"].items())
