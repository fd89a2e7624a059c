"""Warnings about keys that were set, but that the other settings leave unread.

They are not errors, so that one config can serve a sweep over the key that they depend on.
"""

import logging
from collections.abc import Container
from dataclasses import MISSING, fields
from typing import Any

from lightning_rl.envs.config import EnvConfig
from lightning_rl.nn.config import NetworkConfig

logger = logging.getLogger(__name__)


def warn_if_set(section: Any, names: Container[str], why: str, key: str = "algorithm") -> None:
    """Warn of each of `names` that is not at its default in `section`, the dataclass at `key`."""
    declared: list[Any] = [field for field in fields(section) if field.name in names]
    for field in declared:
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if getattr(section, field.name) != default:
            logger.warning("%s.%s has no effect %s", key, field.name, why)


def warn_about_network(network: NetworkConfig) -> None:
    if network.kind != "spiking" and not network.class_path:  # which may hold our neurons
        warn_if_set(network, ["spiking"], "without network.kind=spiking", "network")
    elif not network.spiking.rate_weight:
        key = "network.spiking"
        warn_if_set(network.spiking, ["target_rate"], f"without {key}.rate_weight", key)
    if network.readout.kind != "leaky":
        key = "network.readout"
        warn_if_set(network.readout, ["beta", "leak"], f"without {key}.kind=leaky", key)


def warn_about_env(env: EnvConfig) -> None:
    may_be_atari = env.vectorization == "native" or (env.vectorization == "auto" and env.pixels)
    if env.vectorization != "subprocess" and not may_be_atari:
        warn_if_set(env, ["workers"], "without env.vectorization=subprocess", "env")
