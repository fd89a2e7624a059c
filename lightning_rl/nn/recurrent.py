"""LSTM and GRU layers."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from lightning_rl.nn.stack import StatefulLayer


class RecurrentLayer(StatefulLayer):
    """Wraps one of torch's recurrent modules as a `StatefulLayer`.

    Torch's fused kernels cannot reset the state within a sequence. So `unroll` splits each env's
    steps where episodes start, and runs the segments as separate sequences.
    """

    def __init__(self, rnn: nn.RNNBase, state_size: int) -> None:
        super().__init__()
        self.rnn = rnn
        self.state_size = state_size
        for name, parameter in rnn.named_parameters():
            (nn.init.zeros_ if name.startswith("bias") else nn.init.orthogonal_)(parameter)

    def run(self, x: Tensor, state: Tensor) -> Tensor:
        """Compute outputs for inputs `[time, sequence, features]` in which no episode starts."""
        raise NotImplementedError

    def unroll(self, x: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        steps, envs = starts.shape
        rows = x.flatten(0, 1).to(state.dtype)
        outputs, positions = [], []
        for time, env, length in _episode_segments(starts):
            offset = torch.arange(int(length.max()), device=x.device).unsqueeze(1)
            # Padding repeats real steps. It comes last, so it changes no output that is kept.
            index = (time + offset).clamp(max=steps - 1) * envs + env
            padded = rows.index_select(0, index.flatten()).unflatten(0, index.shape)
            continues = ~starts[time, env].unsqueeze(1)
            with torch.autocast(x.device.type, enabled=False):  # many CPUs have no 16-bit LSTM
                outputs.append(self.run(padded, state[env] * continues).flatten(0, 1))
            positions.append(index.masked_fill(offset >= length, len(rows)).flatten())
        in_order = torch.cat(positions).argsort()[: len(rows)]
        return torch.cat(outputs).index_select(0, in_order).unflatten(0, (steps, envs))


class LSTM(RecurrentLayer):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997); the state is output, then cell."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(nn.LSTM(inputs, width), state_size=2 * width)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, cell = torch.lstm_cell(x, state.chunk(2, -1), *self.rnn.all_weights[0])
        return output, torch.cat([output, cell], -1).to(state.dtype)

    def run(self, x: Tensor, state: Tensor) -> Tensor:
        output, cell = (half.contiguous() for half in state.unsqueeze(0).chunk(2, -1))
        return self.rnn(x, (output, cell))[0]


class GRU(RecurrentLayer):
    """A gated recurrent unit (Cho et al., 2014); the state is its last output."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(nn.GRU(inputs, width), state_size=width)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output = torch.gru_cell(x, state, *self.rnn.all_weights[0])
        return output, output.to(state.dtype)

    def run(self, x: Tensor, state: Tensor) -> Tensor:
        return self.rnn(x, state.unsqueeze(0).contiguous())[0]


def _episode_segments(starts: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the first step, env and length of each segment, in groups of similar length.

    Lengths in a group differ by less than a factor of four, which bounds the padding when one
    episode is much longer than the others. Packed sequences would not use the CPU's fused LSTM.
    """
    steps = len(starts)
    begins = starts.T.clone()
    begins[:, 0] = True
    env, time = begins.nonzero().unbind(1)
    length = (time.roll(-1) - time - 1) % steps + 1  # an env's last segment is followed by a 0
    group = (length.max() / length).log2() // 2
    for members in group == group.unique().unsqueeze(1):
        yield time[members], env[members], length[members]
