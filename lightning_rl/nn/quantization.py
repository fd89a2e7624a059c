"""Post-training quantisation of a policy's weights."""

import copy

import torch
from torch import nn

from lightning_rl.nn.policy import Policy


def synapses(policy: Policy) -> dict[str, nn.Parameter]:
    """Return the weight matrices and convolution kernels that acting uses, by name."""
    unused = set(policy.critic_part().parameters())
    return {
        name: weight
        for name, weight in policy.named_parameters()
        if name.rpartition(".")[2].startswith("weight") and weight.ndim > 1 and weight not in unused
    }


@torch.no_grad()
def quantized(policy: Policy, bits: int) -> Policy:
    """Round each acting layer's weights to signed integers times one step size per layer.

    Biases are rounded to multiples of that step but not clipped, since a chip adds them in a wider
    accumulator.

    Args:
        policy: The policy, which is not changed.
        bits: The size of the integers, at least 2.

    Returns:
        A quantised copy.
    """
    policy = copy.deepcopy(policy)
    parameters = dict(policy.named_parameters())
    for name, weight in synapses(policy).items():
        layer, _, suffix = name.rpartition(".")
        bias = parameters.get(f"{layer}.{suffix.replace('weight', 'bias')}")
        step = weight.abs().max() / (2 ** (bits - 1) - 1)
        if step:
            for tensor in [weight] if bias is None else [weight, bias]:
                tensor.div_(step).round_().mul_(step)
    policy.weight_bits = bits
    return policy
