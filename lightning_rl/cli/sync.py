"""Send MLflow what runs recorded while it could not be reached."""

import argparse
from collections.abc import Mapping
from typing import Any

from lightning_rl.errors import RunError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--uri", help="deliver to this store (default: each run's own)")


def run(args: argparse.Namespace) -> Mapping[str, Any]:
    from lightning_rl.tracking.delivery import count_pending, deliver_pending

    delivered = deliver_pending(args.uri)
    pending = count_pending()
    if pending:
        raise RunError(f"{delivered} run(s) delivered; {pending} still waiting in mlruns/pending")
    return {"delivered": delivered}


def describe(result: Mapping[str, Any]) -> str:
    count = result["delivered"]
    return f"Delivered {count} run(s)." if count else "Nothing was waiting to be delivered."
