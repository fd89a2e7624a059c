"""Settings that live in a checkpoint's weights, when a new run or a resumed one changes them."""

import logging
from collections.abc import Iterator
from typing import Any

from pytorch_lightning.utilities import rank_zero_only

from lightning_rl.config import Config
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.data.checkpoint import SECTION
from lightning_rl.experiment.resuming import flat_sections
from lightning_rl.nn.distributions import GaussianHead

logger = logging.getLogger(__name__)


def take_fixed_sigma(algorithm: Algorithm, checkpoint: dict[str, Any]) -> None:
    """Put a fixed `algorithm.sigma` that has changed in place of the one among the weights."""
    sigma = algorithm.policy.options.get("sigma")
    if sigma in ("learned", checkpoint[SECTION]["policy"]["options"].get("sigma")):
        return
    for name, head in algorithm.named_modules():
        if isinstance(head, GaussianHead) and head.log_sigma is not None:
            checkpoint["state_dict"][f"{name}.log_sigma"] = head.log_sigma.detach().clone()


@rank_zero_only
def warn_of_changes(
    algorithm: Algorithm, config: Config, checkpoint: dict[str, Any], is_resumed: bool
) -> None:
    """Warn of each change that the weights override, or that changes what they mean."""
    before, now, given = flat_sections(
        config, checkpoint[SECTION]["config"], "algorithm", "network"
    )
    changed = {key for key in before.keys() & now.keys() if before[key] != now[key]}
    for key in sorted(changed.intersection(given, _first_values(algorithm, is_resumed))):
        logger.warning(
            "%s has no effect: it is a first value, and the weights hold a later one", key
        )
    if algorithm.policy.actions.choices is None:
        for key in sorted(changed & {"algorithm.tanh_mean", "algorithm.bin_span"}):
            logger.warning(
                "the weights were learned with %s=%s, and now give other actions", key, before[key]
            )


def _first_values(algorithm: Algorithm, is_resumed: bool) -> Iterator[str]:
    settings, network = algorithm.settings, algorithm.network
    if is_resumed:  # `init_from` starts these afresh
        if getattr(settings, "sigma", None) == "learned":
            yield "algorithm.initial_sigma"
        if getattr(settings, "learn_temperature", False):
            yield "algorithm.initial_temperature"
    if getattr(settings, "variant", None) == "noisy":
        yield "algorithm.noisy_sigma"
    if network.is_spiking and network.spiking.leak != "fixed":
        yield "network.spiking.beta"
    if network.readout.kind == "leaky" and network.readout.leak != "fixed":
        yield "network.readout.beta"
