"""The gradient of `QLearning.update` for one small dense network on the CPU, in NumPy.

At this size autograd's dispatch costs several times the arithmetic. Any other network, variant or
device, and any subclass with a loss of its own, goes through torch.
"""

from typing import Any

import numpy as np
import torch
from torch import nn

from lightning_rl.algorithms.dqn.settings import QSettings
from lightning_rl.data.replay import ReplayBatch
from lightning_rl.nn.flat_gradient import FlatGradient
from lightning_rl.nn.kernels import Linear, product
from lightning_rl.nn.numpy_actor import numpy_network
from lightning_rl.nn.q_policy import QPolicy


class _Network:
    """Views of a Q-network's weights: its hidden layers, its readout, and a dueling value."""

    def __init__(self, policy: QPolicy) -> None:
        q = policy.q
        self.linears = [x for x in (*q.hidden, q.readout, q.value) if isinstance(x, nn.Linear)]
        self.layers = [(x.weight.detach().numpy(), x.bias.detach().numpy()) for x in self.linears]
        self.depth = len(q.hidden) // 2

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Q, `[batch, choice]`, and the input of each layer."""
        inputs = [x]
        for weight, bias in self.layers[: self.depth]:
            x = product(x, weight.T)
            x += bias
            inputs.append(np.maximum(x, 0, out=x))
        q, *value = (product(x, weight.T) + bias for weight, bias in self.layers[self.depth :])
        return (q - q.mean(1, keepdims=True) + value[0] if value else q), inputs


class NumpyGradient:
    """Writes the clipped gradient of the plain or `double` loss into the policy's `.grad`."""

    @staticmethod
    def suits(policy: QPolicy) -> bool:
        q = policy.q
        return (
            type(policy) is QPolicy
            and policy.device.type == "cpu"
            and len(policy.choices) == 1
            and [type(x) for x in q.hidden] == [Linear, nn.ReLU] * len(policy.network.hidden)
            and numpy_network([*q.hidden, q.readout]) is not None
        )

    def __init__(self, policy: QPolicy, target: QPolicy, settings: QSettings, double: bool) -> None:
        self._policy, self._settings, self._double = policy, settings, double
        self._is_raw = all(x is None for x in (policy.normalizer, policy.scaler, policy.byte_scale))
        self._online, self._target = _Network(policy), _Network(target)
        weights = [p for layer in self._online.linears for p in (layer.weight, layer.bias)]
        self._flat = FlatGradient(weights)
        views = list(self._flat.views.values())
        self._gradients = list(zip(views[::2], views[1::2], strict=True))

    @np.errstate(all="ignore")  # a diverged loss is reported by the algorithm
    def __call__(self, batch: ReplayBatch) -> tuple[dict[str, float], np.ndarray]:
        """The update's metrics, and the sizes of its TD errors."""
        count, choice = len(batch.slots), batch.action.numpy()[:, 0]
        rows = np.arange(count)
        q, inputs = self._online(self._prepare(batch.observation))
        value = q[rows, choice]
        error = value - self._targets(batch, rows)
        if self._settings.loss == "huber":
            slope = np.minimum(np.maximum(error, -1), 1)
            losses = slope * (error - slope / 2)
        else:
            slope, losses = 2 * error, error * error
        shares = np.full(count, 1 / count, np.float32)
        if batch.weight is not None:
            shares *= batch.weight.numpy()
        by_q = np.zeros(q.shape, np.float32)
        by_q[rows, choice] = shares * slope
        self._propagate(by_q, inputs)
        norm = self._flat.hand_over(self._settings.max_grad_norm)
        sizes = np.abs(error)
        return {
            "loss/q": float(shares.dot(losses)),
            "norm/gradient": norm,
            "value/q_mean": float(value.sum()) / count,
            "value/td_error": float(sizes.sum()) / count,
        }, sizes

    def _prepare(self, observation: torch.Tensor) -> np.ndarray:
        if not self._is_raw:
            return self._policy.prepare(observation).numpy()
        x = observation.numpy()
        return x.reshape(len(x), -1).astype(np.float32, copy=False)

    def _targets(self, batch: ReplayBatch, rows: np.ndarray) -> np.ndarray:
        x = self._prepare(batch.next_observation)
        values, _ = self._target(x)
        ranking = self._online(x)[0] if self._double else values
        if batch.next_action_mask is not None:
            ranking = np.where(batch.next_action_mask.numpy()[:, 0], ranking, -np.inf)
        return batch.reward.numpy() + batch.discount.numpy() * values[rows, ranking.argmax(1)]

    def _propagate(self, by_q: np.ndarray, inputs: list[np.ndarray]) -> None:
        depth, layers = self._online.depth, self._online.layers

        def through(layer: int, by_output: np.ndarray) -> Any:
            """Fill in a layer's gradients, and give that of its input if any layer needs it."""
            by_weight, by_bias = self._gradients[layer]
            by_weight[:] = product(by_output.T, inputs[min(layer, depth)])
            np.add.reduce(by_output, 0, out=by_bias)
            return product(by_output, layers[layer][0]) if layer and depth else 0

        if len(layers) == depth + 1:
            by_x = through(depth, by_q)
        else:
            by_value = by_q.sum(1, keepdims=True)
            by_advantage = by_q - by_value / by_q.shape[1]
            by_x = through(depth, by_advantage) + through(depth + 1, by_value)
        for layer in reversed(range(depth)):
            by_x *= inputs[layer + 1] > 0
            by_x = through(layer, by_x)
