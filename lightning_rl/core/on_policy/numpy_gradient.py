"""The gradient of A2C's or PPO's `loss` for a small batch and small dense networks, in NumPy.

At this size autograd's dispatch costs several times the arithmetic. Any other network, batch or
device, and any subclass with a loss of its own, goes through torch.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.core.metrics import MetricWindow
from lightning_rl.core.on_policy.batch import Batch
from lightning_rl.core.on_policy.settings import OnPolicySettings
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.distributions import CategoricalHead, GaussianHead
from lightning_rl.nn.flat_gradient import FlatGradient
from lightning_rl.nn.kernels import Linear, Tanh, product
from lightning_rl.nn.numpy_actor import numpy_network
from lightning_rl.nn.stack import Stack

_MOST_STEPS = 256  # in a batch; beyond this, the arithmetic is most of the cost


class _Dense:
    """Views of a stack of linear layers, with tanh or ReLU between them."""

    @staticmethod
    def suits(stack: Stack) -> bool:
        kinds, depth = [type(x) for x in stack.layers], len(stack.layers) // 2
        return (
            any(kinds == [Linear, between] * depth + [Linear] for between in (Tanh, nn.ReLU))
            and numpy_network(stack.layers) is not None
            and all(p.requires_grad and p.dtype == torch.float32 for p in stack.parameters())
        )

    def __init__(self, stack: Stack, gradient: FlatGradient) -> None:
        linears = [x for x in stack.layers if isinstance(x, Linear)]
        self._layers = [(x.weight.detach().numpy(), x.bias.detach().numpy()) for x in linears]
        self._gradients = [(gradient.views[x.weight], gradient.views[x.bias]) for x in linears]
        self._is_tanh = any(isinstance(x, Tanh) for x in stack.layers)

    def forward(self, x: np.ndarray) -> np.ndarray:
        self._inputs: list[np.ndarray] = []
        for weight, bias in self._layers:
            if self._inputs:
                x = np.tanh(x, out=x) if self._is_tanh else np.maximum(x, 0, out=x)
            self._inputs.append(x)
            x = product(x, weight.T)
            x += bias
        return x

    def backward(self, by_output: np.ndarray) -> None:
        for layer in reversed(range(len(self._layers))):
            x, (by_weight, by_bias) = self._inputs[layer], self._gradients[layer]
            by_weight[:] = product(by_output.T, x)
            np.add.reduce(by_output, 0, out=by_bias)
            if layer:
                by_output = product(by_output, self._layers[layer][0])
                by_output *= 1 - x * x if self._is_tanh else x > 0


class _Scores(NamedTuple):
    """`backward` takes the gradients of the other two, and gives that of the actor's outputs."""

    log_prob: np.ndarray
    entropy: np.ndarray
    backward: Callable[[np.ndarray, np.ndarray], np.ndarray]


def _categorical(head: CategoricalHead, outputs: np.ndarray, batch: Batch) -> _Scores:
    logits = head.logits(torch.from_numpy(outputs), batch.action_mask).numpy()
    # Choices go first, as NumPy is slow to reduce over a short last axis.
    logits = np.ascontiguousarray(logits.T)
    log_probs = logits - logits.max(0)
    log_probs -= np.log(np.exp(log_probs).sum(0))
    probs = np.exp(log_probs)
    chosen = np.arange(len(logits))[:, None, None] == batch.action.numpy().T
    entropies = -(probs * log_probs).sum(0)

    def backward(by_log_prob: np.ndarray, by_entropy: np.ndarray) -> np.ndarray:
        by_logits = by_log_prob * (chosen - probs) - by_entropy * probs * (log_probs + entropies)
        return by_logits.T.reshape(outputs.shape)

    return _Scores((log_probs * chosen).sum((0, 1)), entropies.sum(0), backward)


def _gaussian(
    head: GaussianHead, outputs: np.ndarray, batch: Batch, gradient: FlatGradient
) -> _Scores:
    assert head.log_sigma is not None
    log_sigma, by_log_sigma = head.log_sigma.detach().numpy(), gradient.views.get(head.log_sigma)
    mean, sigma = np.tanh(outputs) if head.tanh_mean else outputs, np.exp(log_sigma)
    z = (batch.action.numpy() - mean) / sigma
    log_scale = float(log_sigma.sum()) + 0.5 * len(sigma) * math.log(2 * math.pi)

    def backward(by_log_prob: np.ndarray, by_entropy: np.ndarray) -> np.ndarray:
        if by_log_sigma is not None:
            by_log_sigma[:] = by_log_prob.dot(z * z - 1) + by_entropy.sum()
        by_mean = by_log_prob[:, None] * z / sigma
        return by_mean * (1 - mean * mean) if head.tanh_mean else by_mean

    entropy = np.full(len(z), log_scale + 0.5 * len(sigma), np.float32)
    return _Scores(-0.5 * (z * z).sum(1) - log_scale, entropy, backward)


class NumpyGradient:
    """Writes the clipped gradient into the policy's `.grad`, and adds the update's metrics."""

    @staticmethod
    def suits(policy: ActorCriticPolicy, settings: OnPolicySettings) -> bool:
        return (
            type(policy) is ActorCriticPolicy
            and policy.device.type == "cpu"
            and not policy.trunk.layers
            and _Dense.suits(policy.actor)
            and _Dense.suits(policy.critic)
            and type(policy.head) in (CategoricalHead, GaussianHead)
            and settings.sigma != "state"
            and settings.max_grad_value is None
        )

    def __init__(
        self, policy: ActorCriticPolicy, settings: OnPolicySettings, metrics: MetricWindow
    ) -> None:
        self._policy, self._settings, self._metrics = policy, settings, metrics
        self._gradient = FlatGradient(policy.actor_parameters() + policy.critic_parameters())
        self._actor = _Dense(policy.actor, self._gradient)
        self._critic = _Dense(policy.critic, self._gradient)

    def takes(self, batch: Batch) -> bool:
        return len(batch.weight) <= _MOST_STEPS

    @np.errstate(all="ignore")  # a diverged loss is reported by the algorithm
    def __call__(self, batch: Batch, clip: float | None = None) -> Tensor:
        """With a `clip`, PPO's loss and each step's `log(new / old)`; else A2C's and `log(new)`."""
        settings = self._settings
        x = self._policy.prepare(batch.observation).numpy()
        weight, advantage = batch.weight.numpy(), batch.advantage.numpy()
        log_prob, entropy, backward = self._score(self._actor.forward(x), batch)
        if clip is None:
            gain, slope = log_prob * advantage, advantage
        else:
            assert batch.log_prob is not None
            log_prob -= batch.log_prob.numpy()
            ratio = np.exp(log_prob)
            plain = ratio * advantage
            gain = np.minimum(plain, np.minimum(np.maximum(ratio, 1 - clip), 1 + clip) * advantage)
            slope = plain * (gain == plain)
        self._actor.backward(backward(-weight * slope, -settings.entropy_weight * weight))

        error = self._critic.forward(x)[:, 0] - batch.target.numpy()
        self._critic.backward((2 * settings.value_weight * weight * error)[:, None])

        self._metrics.add("loss/policy", -float(weight.dot(gain)))
        self._metrics.add("loss/value", float(weight.dot(error * error)))
        self._metrics.add("policy/entropy", float(weight.dot(entropy)))
        self._metrics.add("norm/gradient", self._gradient.hand_over(settings.max_grad_norm))
        return torch.from_numpy(log_prob)

    def _score(self, outputs: np.ndarray, batch: Batch) -> _Scores:
        head = self._policy.head
        if isinstance(head, GaussianHead):
            return _gaussian(head, outputs, batch, self._gradient)
        assert isinstance(head, CategoricalHead)
        return _categorical(head, outputs, batch)
