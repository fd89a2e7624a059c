"""One client out of a federation's checkpoint."""

from pathlib import Path
from typing import Any

from lightning_rl.data.checkpoint import SECTION
from lightning_rl.envs.config import overlay
from lightning_rl.errors import InputError


def client_checkpoint(checkpoint: dict[str, Any], number: int, path: Path) -> dict[str, Any]:
    """The global model with client `number`'s personal layers and env, and no run to resume."""
    section = dict(checkpoint[SECTION])
    clients = section.pop("clients", [])
    if number >= len(clients):
        held = f"clients 0 to {len(clients) - 1}" if clients else "no federation"
        raise InputError(f"there is no client {number} in {path}, which holds {held}")
    config = section["config"]
    listed = config["algorithm"]["federation"].get("clients")
    if isinstance(listed, list):
        section["config"] = config | {"env": overlay(config["env"], listed[number])}
    names = [f"policy.{name}" for name in section["personal"]]
    personal = {name: clients[number]["weights"][name] for name in names}
    return {SECTION: section, "state_dict": checkpoint["state_dict"] | personal}
