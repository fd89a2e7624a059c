"""Rounding a policy's weights to the few bits that a chip holds."""

import copy

import torch
from torch import nn

from lightning_rl.nn.policy import Policy


def synapses(policy: Policy) -> dict[str, nn.Parameter]:
    """By name, the weight matrices and kernels that acting uses."""
    unused = set(policy.critic_part().parameters())
    return {
        name: weight
        for name, weight in policy.named_parameters()
        if name.rpartition(".")[2].startswith("weight") and weight.ndim > 1 and weight not in unused
    }


@torch.no_grad()
def quantized(policy: Policy, bits: int) -> Policy:
    """A copy in which each layer's weights are signed integers of `bits` bits, times one step.

    Its biases are multiples of that step too, of any size, since a chip adds them to a wider sum.
    """
    policy = copy.deepcopy(policy)
    parameters = dict(policy.named_parameters())
    for name, weight in synapses(policy).items():
        layer, _, own = name.rpartition(".")
        bias = parameters.get(f"{layer}.{own.replace('weight', 'bias')}")
        if step := weight.abs().max() / (2 ** (bits - 1) - 1):
            for tensor in [weight] if bias is None else [weight, bias]:
                tensor.div_(step).round_().mul_(step)
    policy.weight_bits = bits
    return policy
