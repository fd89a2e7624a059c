"""The firing rates of a spiking network: reporting them, and pulling them to a target."""

from torch import Tensor

from lightning_rl.core.metrics import MetricWindow
from lightning_rl.nn.spiking.config import SpikingConfig


def rate_penalty(rates: Tensor, spiking: SpikingConfig, metrics: MetricWindow) -> Tensor | float:
    """What to add to the loss, given each neuron's spikes per update."""
    metrics.add("policy/firing_rate", rates.mean())
    if not spiking.rate_weight:
        return 0.0
    distance = (rates - spiking.target_rate).abs().mean()
    metrics.add("loss/firing_rate", distance)
    return spiking.rate_weight * distance
