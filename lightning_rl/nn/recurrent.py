"""LSTM and GRU layers."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_rl.nn.stack import StatefulLayer

_CLOSED = -1e9  # a gate with this input is exactly zero
_ONE_LAYER: dict[str, Any] = {"num_layers": 1, "dropout": 0.0, "train": True, "has_biases": True}
_ONE_LAYER |= {"bidirectional": False, "batch_first": False}


class RecurrentLayer(StatefulLayer):
    """A `StatefulLayer` with the weights of one of torch's recurrent modules."""

    def __init__(self, rnn: nn.RNNBase, state_size: int) -> None:
        super().__init__()
        self.rnn = rnn
        self.state_size = state_size
        for name, parameter in rnn.named_parameters():
            (nn.init.zeros_ if name.startswith("bias") else nn.init.orthogonal_)(parameter)

    @property
    def weights(self) -> list[Tensor]:
        """The weights of the input and of the state, and then their biases."""
        rnn: Any = self.rnn
        return [rnn.weight_ih_l0, rnn.weight_hh_l0, rnn.bias_ih_l0, rnn.bias_hh_l0]


class LSTM(RecurrentLayer):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997); the state is output, then cell."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(nn.LSTM(inputs, width), state_size=2 * width)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, cell = torch.lstm_cell(x, state.chunk(2, -1), *self.weights)
        return output, torch.cat([output, cell], -1).to(state.dtype)

    def unroll(self, x: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        """Run a sequence, on the CPU in one call of torch's fused kernel.

        That kernel cannot reset the state. So an extra step goes before each episode, in which one
        more input closes all the gates and leaves a state of zero. Padding every sequence to twice
        its length makes room for those steps, and keeps the shapes fixed.
        """
        if not (x.is_cpu and torch.backends.mkldnn.is_available()):
            return super().unroll(x, state, starts)
        steps, envs = starts.shape
        time = (starts + 1).cumsum(0) - 1
        rows = (time * envs + torch.arange(envs)).flatten()
        resets = state.new_zeros(2 * steps * envs, x.shape[-1] + 1)
        resets[:, -1] = 1
        real = nn.functional.pad(x.flatten(0, 1).to(state.dtype), (0, 1))
        inputs = resets.index_copy(0, rows, real).unflatten(0, (2 * steps, envs))

        input_weight, *others = self.weights
        weights = [nn.functional.pad(input_weight, (0, 1), value=_CLOSED), *others]
        hidden = [half.contiguous() for half in state.unsqueeze(0).chunk(2, -1)]
        with torch.autocast("cpu", enabled=False):  # many CPUs have no 16-bit LSTM
            outputs, *_ = torch.lstm(inputs, hidden, weights, **_ONE_LAYER)
        return outputs.flatten(0, 1).index_select(0, rows).unflatten(0, (steps, envs))


class GRU(RecurrentLayer):
    """A gated recurrent unit (Cho et al., 2014); the state is its last output."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(nn.GRU(inputs, width), state_size=width)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output = torch.gru_cell(x, state, *self.weights)
        return output, output.to(state.dtype)
