"""Layers that may remember, and stacks of them."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class StatefulLayer(nn.Module):
    """A layer that remembers `state_size` numbers for each env, all zero as an episode starts."""

    state_size: int

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step: `[env, features]` and `[env, state_size]` in, output and new state out."""
        raise NotImplementedError

    def unroll(self, x: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        """Outputs for a sequence `[time, env, features]`, from the `state` before its first step.

        The state is cleared before each step where `starts`, `[time, env]`, is True.
        """
        outputs = []
        for x_t, carried in zip(x, ~starts.unsqueeze(-1), strict=True):
            output, state = self(x_t, state * carried)
            outputs.append(output)
        return torch.stack(outputs)


class Stack(StatefulLayer):
    """Layers applied in turn; its state is theirs, side by side."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.state_size = sum(self.state_sizes)

    @property
    def state_sizes(self) -> list[int]:
        """The width of each layer's state; zero for a layer with none."""
        return [x.state_size if isinstance(x, StatefulLayer) else 0 for x in self.layers]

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
        """Runs a layer at a time, so that layers with no state see the whole sequence at once."""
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
