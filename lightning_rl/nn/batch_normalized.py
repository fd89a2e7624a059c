"""XQC's networks: batch norm before each activation, unit weights, and categorical critics."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import SettingError
from lightning_rl.nn.bodies import ACTIVATIONS
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.continuous import SquashedGaussianPolicy
from lightning_rl.nn.encoders import build_encoder
from lightning_rl.nn.linear_layers import EnsembleLinear
from lightning_rl.nn.precision import FullPrecisionModule, full_precision

LAST_ATOM = 5.0
_MOMENTUM = 0.01
_EPSILON = 1e-5
_INPUT_LIMIT = 5.0  # in standard deviations


class BatchNorm(nn.Module):
    """Batch normalisation that uses its running statistics unless the caller asks otherwise.

    Unlike torch's, it ignores `train()` and `eval()`, so acting and exporting cannot get it wrong.

    Args:
        shape: `(features,)`, or `(members, 1, features)` for an ensemble.
        is_input: Whether it reads the network's input. It then clips what it normalises, since a
            sensor that is nearly always constant has a tiny variance. It also has no bias, which
            the next batch norm would remove.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...], is_input: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape))
        self.bias = None if is_input else nn.Parameter(torch.zeros(shape))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))

    def forward(self, x: Tensor, by_batch: bool = False) -> Tensor:
        """Normalise `x`, `[..., batch, features]`. `by_batch` also moves the running statistics."""
        if by_batch:
            mean = x.mean(-2, keepdim=self.mean.ndim > 1)
            x = x - mean
            variance = (x * x).mean(-2, keepdim=self.mean.ndim > 1)
            self.mean.add_(mean.detach() - self.mean, alpha=_MOMENTUM)
            self.variance.add_(variance.detach() - self.variance, alpha=_MOMENTUM)
        else:
            x, variance = x - self.mean, self.variance
        scale = (variance + _EPSILON).rsqrt()
        if self.bias is None:
            return (x * scale).clamp(-_INPUT_LIMIT, _INPUT_LIMIT) * self.weight
        return x * (self.weight * scale) + self.bias


class NormalizedSequential(nn.Sequential):
    """An `nn.Sequential` that passes `by_batch` to its `BatchNorm` layers."""

    def forward(self, x: Tensor, by_batch: bool = False) -> Tensor:
        for layer in self:
            x = layer(x, by_batch) if isinstance(layer, BatchNorm) else layer(x)
        return x


def _blocks(
    make_linear: Callable[..., nn.Module],
    members: tuple[int, ...],
    widths: Sequence[int],
    config: NetworkConfig,
) -> list[nn.Module]:
    """Batch norm on the input of `widths[0]`, then for each further width a normalised layer."""
    layers: list[nn.Module] = [BatchNorm((*members, widths[0]), is_input=True)]
    for inputs, width in pairwise(widths):
        activation = ACTIVATIONS[config.activation]()
        layers += make_linear(inputs, width, bias=False), BatchNorm((*members, width)), activation
    return layers


class ValueRange(FullPrecisionModule):
    """The value, in the reward's units, that the last atom stands for. It only grows."""

    limit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("limit", torch.tensor(1e-20))

    @property
    def unit(self) -> Tensor:
        """The value that 1 on the atoms' scale stands for."""
        return self.limit / LAST_ATOM

    def cover(self, values: Tensor) -> None:
        """Widen the range to hold `values`."""
        self.limit.copy_(self.limit.maximum(values.abs().amax()))


class CategoricalCritics(nn.Module):
    """Q networks that each give a distribution over atoms. They share only their encoder.

    Args:
        observations: The codec of the observations that they read.
        actions: The number of action dimensions.
        config: The `network` section.
        members: The number of critics.
        atoms: The number of atoms.
    """

    atoms: Tensor

    def __init__(
        self,
        observations: ObservationCodec,
        actions: int,
        config: NetworkConfig,
        members: int,
        atoms: int,
    ) -> None:
        super().__init__()
        encoder, size = build_encoder(observations, config)
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        widths, linear = [size + actions, *hidden], partial(EnsembleLinear, members)
        self.encoder = nn.Sequential(*encoder)
        self.members = NormalizedSequential(*_blocks(linear, (members, 1), widths, config))
        self.readout = linear(widths[-1], atoms)
        self.range = ValueRange()
        self.register_buffer("atoms", torch.linspace(-LAST_ATOM, LAST_ATOM, atoms), False)

    def features(self, x: Tensor, action: Tensor, by_batch: bool = False) -> Tensor:
        """Compute the last hidden layer, `[member, batch, width]`, from `forward`'s arguments."""
        inputs = torch.cat([self.encoder(x), action.to(x.dtype)], -1)
        return self.members(inputs.unsqueeze(0), by_batch)

    def log_probs(self, features: Tensor) -> Tensor:
        """Compute the log-probability of each atom, `[member, batch, atom]`."""
        return full_precision(self.readout(features)).log_softmax(-1)

    def expectation(self, probs: Tensor) -> Tensor:
        """Compute the mean of distributions `[..., atom]`, in the reward's units, `[...]`."""
        return (probs * self.atoms).sum(-1) * self.range.unit

    def forward(self, x: Tensor, action: Tensor) -> Tensor:
        """Compute each critic's action value.

        Args:
            x: Prepared observations, `[batch, size]`.
            action: Actions, `[batch, dimension]`.

        Returns:
            The values, `[member, batch]`.
        """
        return self.expectation(self.log_probs(self.features(x, action)).exp())


class BatchNormalizedPolicy(SquashedGaussianPolicy):
    """XQC's policy. The option `atoms` is the number of each critic's outputs."""

    critics: CategoricalCritics

    def make_actor(self, outputs: int) -> nn.Sequential:
        network = self.network
        for key in ("kind", "layer_norm", "class_path", "readout"):
            if getattr(network, key) != getattr(NetworkConfig(), key):
                problem = f"xqc has its own dense layers with batch norm; remove network.{key}"
                raise SettingError(f"network.{key}", f"{problem}, or use sac")
        encoder, size = build_encoder(self.observations, network)
        widths = [size, *network.hidden]
        body = _blocks(nn.Linear, (), widths, network)
        return NormalizedSequential(*encoder, *body, nn.Linear(widths[-1], outputs))

    def make_critics(self, codec: ObservationCodec, network: NetworkConfig) -> nn.Module:
        members, atoms = self.options["critics"], self.options["atoms"]
        return CategoricalCritics(codec, self.actions.size, network, members, atoms)

    @torch.no_grad()
    def normalize_weights(self) -> None:
        """Scale the incoming weights of each dense unit to length 1."""
        for layer in (*self.actor, *self.critics.members, self.critics.readout):
            if isinstance(layer, nn.Linear | EnsembleLinear) and layer.weight.requires_grad:
                layer.weight.div_(layer.weight.norm(dim=1, keepdim=True).clamp(min=1e-12))


def running_statistics(module: nn.Module) -> list[Tensor]:
    """Return the running means and variances of every `BatchNorm` in `module`."""
    layers = (x for x in module.modules() if isinstance(x, BatchNorm))
    return [buffer for layer in layers for buffer in layer.buffers()]
