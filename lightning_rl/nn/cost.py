"""What a policy costs to run, by NeuroBench's definitions (Yik et al., 2025)."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lightning_rl.nn.bodies import ACTIVATIONS
from lightning_rl.nn.normalization import AutoNormalizer
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.quantization import synapses
from lightning_rl.nn.sets import pool_filled
from lightning_rl.nn.spiking.neurons import LIF, LeakyIntegrator

Tensors = Tensor | tuple[Tensor, ...]
Product = Callable[[Tensor, Tensor], Tensor]  # of inputs and weights, with no bias

_OPERATIONS = ("dense_operations", "effective_accumulates", "effective_multiply_accumulates")
# The names that `CostMeter.results` may give.
COSTS = (
    *_OPERATIONS,
    "membrane_updates",
    "activation_sparsity",
    "connection_sparsity",
    "footprint_bytes",
)


class CostMeter(TorchFunctionMode):
    """Counts the operations that a policy spends on acting, excluding its critic.

    It intercepts torch's functions rather than modules, so it works for layers of any class.

    Args:
        policy: The policy to measure.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._policy = policy
        self._critic = policy.critic_part()
        self._neurons = [x for x in policy.modules() if isinstance(x, (LIF, *ACTIVATIONS.values()))]
        self._membranes = [x for x in policy.modules() if isinstance(x, LeakyIntegrator)]
        self._counts: Counter[str] = Counter()
        self._connected: dict[Tensor, Tensor] = {}  # each weight in use: 1 where it is not zero
        self._in_critic = False

    @torch.no_grad()
    def measure(self, observation: Tensor, state: Tensor) -> None:
        """Run the policy greedily for one step and add its operations to the counts.

        Args:
            observation: Encoded observations, `[env, ...]`.
            state: The hidden state, `[env, state_size]`.
        """
        with ExitStack() as hooks:
            for critic in self._critic if type(self._critic) is nn.ModuleList else [self._critic]:
                hooks.enter_context(critic.register_forward_pre_hook(self._toggle_in_critic))
                hooks.enter_context(critic.register_forward_hook(self._toggle_in_critic))
            for layer in self._neurons:
                hooks.enter_context(layer.register_forward_hook(self._on_neurons))
            for leaky in self._membranes:
                hooks.enter_context(leaky.register_forward_hook(self._on_membranes))
            with self:
                self._policy(observation, state)
        self._counts["steps"] += len(observation)

    def results(self) -> dict[str, float]:
        """Return the measures. Operations are per env step, and undefined ratios are omitted."""
        counts, policy, critic = self._counts, self._policy, self._critic
        results = {name: counts[name] / counts["steps"] for name in _OPERATIONS}
        if "membrane_updates" in counts:
            results["membrane_updates"] = counts["membrane_updates"] / counts["steps"]
        if counts["outputs"]:
            results["activation_sparsity"] = 1 - counts["active"] / counts["outputs"]
        weights = sum(x.numel() for x in self._connected.values())
        if weights:
            connected = sum(int(x.count_nonzero()) for x in self._connected.values())
            results["connection_sparsity"] = 1 - connected / weights
        footprint = _bytes(policy) - _bytes(critic)
        for normalizer in policy.modules():
            if isinstance(normalizer, AutoNormalizer) and normalizer not in critic.modules():
                footprint += 8 * len(normalizer.mean) - _bytes(normalizer)  # a shift and a scale
        bits = policy.weight_bits
        if bits:
            saved = (x.nbytes - math.ceil(x.numel() * bits / 8) for x in synapses(policy).values())
            footprint -= sum(saved)
        return results | {"footprint_bytes": footprint}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.ops.lightning_rl.pool.default:  # one operation that hides many
            with self:
                return pool_filled(*args)
        result = func(*args, **(kwargs or {}))
        if not self._in_critic:
            for product, x, weight in _products(func, args, kwargs or {}):
                self._count_operations(product, x, weight, 3 if func is torch.conv2d else 1)
            if func in (Tensor.relu, Tensor.relu_, torch.lstm_cell, torch.gru_cell):
                self._count_outputs(result)  # of neurons that are not modules
        return result

    def _toggle_in_critic(self, *_: object) -> None:
        self._in_critic = not self._in_critic

    def _on_neurons(self, layer: nn.Module, inputs: Tensors, outputs: Tensors) -> None:
        if not self._in_critic:
            self._count_outputs(outputs)

    def _on_membranes(self, layer: nn.Module, inputs: Tensors, outputs: Tensors) -> None:
        if not self._in_critic:
            self._counts["membrane_updates"] += int((outputs[1] != inputs[1]).sum())

    def _count_outputs(self, result: Tensors) -> None:
        outputs = result if isinstance(result, Tensor) else result[0]
        self._counts["outputs"] += outputs.numel()
        self._counts["active"] += int(outputs.count_nonzero())

    def _count_operations(self, product: Product, x: Tensor, weight: Tensor, axes: int) -> None:
        """Count one product, where the last `axes` axes of `x` are one sample's input."""
        if not isinstance(weight, nn.Parameter):
            return
        if weight not in self._connected:
            self._connected[weight] = (weight != 0).to(x.dtype)
        active = (x != 0).to(x.dtype)
        is_spikes = (x.abs() == active).all(tuple(range(-axes, 0)), keepdim=True)
        for name, inputs, weights in (
            ("dense_operations", torch.ones_like(x), torch.ones_like(weight)),
            ("effective_accumulates", active * is_spikes, self._connected[weight]),
            ("effective_multiply_accumulates", active * ~is_spikes, self._connected[weight]),
        ):
            if inputs.any():
                self._counts[name] += int(product(inputs, weights).sum(dtype=torch.float64))


def _products(
    func: Any, args: Any, kwargs: dict[str, Any]
) -> Iterator[tuple[Product, Tensor, Tensor]]:
    """Yield each product of inputs and weights within one call of a torch function."""
    linear = nn.functional.linear
    if func is linear and len(args) > 1:
        yield linear, args[0], args[1]
    elif func is torch.conv2d and len(args) > 1:
        geometry = {key: value for key, value in kwargs.items() if key != "bias"}
        yield (lambda x, weight: func(x, weight, None, *args[3:], **geometry)), args[0], args[1]
    elif func is torch.baddbmm and len(args) > 2:
        yield torch.bmm, args[1], args[2]
    elif func is Tensor.index_select and args[0].ndim == 3 and args[1:2] == (1,):  # `OneHotLinear`
        weight, _, position = args
        yield torch.matmul, nn.functional.one_hot(position.long(), weight.shape[1]).float(), weight
    elif func in (torch.lstm_cell, torch.gru_cell):
        x, state, from_input, from_state = args[:4]
        yield linear, x, from_input
        yield linear, state if isinstance(state, Tensor) else state[0], from_state


def _bytes(module: nn.Module) -> int:
    return sum(x.nbytes for x in itertools.chain(module.parameters(), module.buffers()))
