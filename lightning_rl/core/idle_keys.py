"""Warnings about keys that were set, but that the other settings leave unread.

They are not errors, so that one config can serve a sweep over the key that they depend on.
"""

import logging
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import MISSING, fields
from typing import Any

from lightning_rl.envs.config import EnvConfig
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.continuous import Critics
from lightning_rl.nn.policy import Policy

logger = logging.getLogger(__name__)


def warn_if_set(section: Any, names: Container[str], why: str, key: str = "algorithm") -> None:
    """Warn of each of `names` that is not at its default in `section`, the dataclass at `key`."""
    declared: list[Any] = [field for field in fields(section) if field.name in names]
    for field in declared:
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if getattr(section, field.name) != default:
            logger.warning("%s.%s has no effect %s", key, field.name, why)


def warn_about_network(network: NetworkConfig, policy: Policy, defaults: Mapping[str, Any]) -> None:
    """`defaults` are the algorithm's own for the `network` section."""
    if network.class_path:
        unread = _replaced_by_own_body(network, policy)
        names = [x for x in unread if getattr(network, x) != defaults.get(x, MISSING)]
        warn_if_set(network, names, "with network.class_path", "network")
    key = "network.spiking"
    if network.kind != "spiking":
        warn_if_set(network, ["spiking"], "without network.kind=spiking", "network")
    else:
        if network.class_path:
            names = ["beta", "leak", "reset", "surrogate", "population_in", "population_out"]
            warn_if_set(network.spiking, names, "with network.class_path", key)
        if not network.spiking.rate_weight:
            warn_if_set(network.spiking, ["target_rate"], f"without {key}.rate_weight", key)
    if network.readout.kind != "leaky":
        key = "network.readout"
        warn_if_set(network.readout, ["beta", "leak"], f"without {key}.kind=leaky", key)


def _replaced_by_own_body(network: NetworkConfig, policy: Policy) -> Iterator[str]:
    if network.kind != "spiking":  # which still brings in the penalty on firing
        yield "kind"
    if not any(isinstance(module, Critics) for module in policy.modules()):
        yield from ("hidden", "critic_hidden", "activation", "layer_norm")
    elif network.critic_hidden is not None:
        yield "hidden"


def warn_about_workers(env: EnvConfig, derived: Iterable[EnvConfig]) -> None:
    """`derived` are the envs that take their other keys from `env`, such as evaluation's."""
    if not any(map(_has_workers, [env, *derived])):
        warn_if_set(env, ["workers"], "without env.vectorization=subprocess", "env")


def _has_workers(env: EnvConfig) -> bool:
    may_be_atari = env.vectorization == "native" or (env.vectorization == "auto" and env.pixels)
    return env.vectorization == "subprocess" or bool(may_be_atari)
