"""Layers with a hidden state, and sequences of them."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class StatefulLayer(nn.Module):
    """The base class of a layer with a hidden state. Set `state_size` and override `forward`.

    Attributes:
        state_size: The size of each env's state, which is zero at the start of an episode.
    """

    state_size: int

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Run one time step.

        Args:
            x: The input, `[env, inputs]`.
            state: The hidden state, `[env, state_size]`.

        Returns:
            The output, `[env, outputs]`, and the new state, `[env, state_size]`.
        """
        raise NotImplementedError

    def unroll(self, x: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        """Run a sequence, for training. Override this if there is a faster way than a loop.

        Args:
            x: The inputs, `[time, env, inputs]`.
            state: The hidden state before the first step, `[env, state_size]`.
            starts: True at the first step of an episode, `[time, env]`. The state is zeroed before
                each such step.

        Returns:
            The outputs, `[time, env, outputs]`.
        """
        outputs = []
        for x_t, carried in zip(x, ~starts.unsqueeze(-1), strict=True):
            output, state = self(x_t, state * carried)
            outputs.append(output)
        return torch.stack(outputs)


class Stack(StatefulLayer):
    """Applies layers in order. Its state is the concatenation of their states.

    Args:
        layers: Any mix of `StatefulLayer`s and ordinary modules.
    """

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.state_size = sum(x.state_size for x in self.layers if isinstance(x, StatefulLayer))

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        new_states, start = [], 0
        for layer in self.layers:
            if isinstance(layer, StatefulLayer):
                x, new_state = layer(x, state[..., start : start + layer.state_size])
                new_states.append(new_state)
                start += layer.state_size
            else:
                x = layer(x)
        return x, torch.cat(new_states, -1) if new_states else state

    def unroll(self, x: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        """Run one layer at a time, so that stateless layers get the whole sequence at once."""
        if not self.state_size:
            return self(x, state)[0]
        start = 0
        for layer in self.layers:
            if isinstance(layer, StatefulLayer):
                x = layer.unroll(x, state[..., start : start + layer.state_size], starts)
                start += layer.state_size
            else:
                x = layer(x)
        return x
