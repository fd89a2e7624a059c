"""Scaling observations and rewards."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import SettingError
from lightning_rl.functional.chunks import rows_per_pass
from lightning_rl.nn.config import InputRange, NetworkConfig
from lightning_rl.nn.precision import FullPrecisionModule

SumOverRanks = Callable[[Tensor], Tensor]


def byte_scale(codec: ObservationCodec) -> Tensor | None:
    """Return the factors `[codec.size]` that scale bytes into [0, 1], or None without bytes."""
    scale = torch.ones(codec.size)
    for part in codec.parts:
        scale[part.columns] = 1 / 255 if part.is_bytes else 1
    return scale if scale.min() < 1 else None


class RangeScaler(FullPrecisionModule):
    """Maps a fixed range to [0, 1], without clipping what lies outside it."""

    low: Tensor
    span: Tensor

    def __init__(self, bounds: InputRange, size: int) -> None:
        super().__init__()
        key = "network.input_range"
        if not {len(bounds.low), len(bounds.high)} <= {1, size}:
            raise SettingError(
                key, f"{key} needs one low and high, or one for each of the {size} observed numbers"
            )
        low, high = torch.tensor(bounds.low), torch.tensor(bounds.high)
        if not (high > low).all():
            raise SettingError(key, f"{key}.high must be above {key}.low in every component")
        self.register_buffer("low", low.expand(size).clone(), persistent=False)
        self.register_buffer("span", (high - low).expand(size).clone(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.low) / self.span


class RunningNormalizer(FullPrecisionModule):
    """Standardises by a running mean and variance, which only `update` changes.

    Args:
        size: The number of columns, each of which has its own statistics.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor
    fixed: Tensor | None  # the columns whose statistics stay as they are
    group: Tensor | None  # the group of each column; a group shares its statistics
    limit = 10.0  # in standard deviations
    epsilon = 1e-8

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("fixed", None, persistent=False)
        self.register_buffer("group", None, persistent=False)

    @classmethod
    def by_group(cls, sizes: Sequence[int]) -> "RunningNormalizer":
        """Build one with a column per agent, where each group of agents shares its statistics.

        Args:
            sizes: The number of agents in each group.
        """
        normalizer = cls(sum(sizes))
        normalizer.count = torch.zeros(sum(sizes), dtype=torch.int64)
        normalizer.group = torch.repeat_interleave(torch.tensor(sizes))
        return normalizer

    def forward(self, x: Tensor) -> Tensor:
        """Standardise `x`, `[..., size]`, and clip it to `limit` standard deviations."""
        return self.rescale(x - self.mean)

    def standardize(self, x: Tensor) -> Tensor:
        """Standardise `x`, `[..., size]`, without clipping."""
        return (x - self.mean) * self.scale

    def restore(self, x: Tensor) -> Tensor:
        """Invert `standardize`."""
        return x / self.scale + self.mean

    def rescale(self, x: Tensor) -> Tensor:
        """Divide `x`, `[..., size]`, by the standard deviation and clip it, without centring."""
        return (x * self.scale).clamp(-self.limit, self.limit)

    @property
    def scale(self) -> Tensor:
        """The reciprocal of the standard deviation, `[size]`."""
        return (self.variance + self.epsilon).rsqrt()

    @torch.no_grad()
    def update(
        self,
        x: Tensor,
        sum_over_ranks: SumOverRanks = lambda sums: sums,
        valid: Tensor | None = None,
    ) -> None:
        """Add samples to the statistics.

        Args:
            x: The samples, `[batch, size]`.
            sum_over_ranks: Sums a tensor over all ranks, so that they keep equal statistics.
            valid: True for the samples to count: `[batch]`, or `[batch, size]` after `by_group`.
                None counts all.
        """
        size = rows_per_pass(x)
        sums = None
        for start in range(0, max(len(x), 1), size):
            # Centring on the old mean, in float64, avoids cancellation when the mean is large.
            centred = x[start : start + size].double() - self.mean
            terms = torch.stack([torch.ones_like(centred), centred, centred.square()])
            if valid is not None:
                terms = terms * valid.reshape(-1, self.count.numel())[start : start + size].double()
            sums = terms.sum(1) if sums is None else sums + terms.sum(1)
        assert sums is not None
        if self.group is not None:
            sums = sums @ (self.group[:, None] == self.group).double()
        added, total, squares = sum_over_ranks(sums)
        count = (self.count + added).clamp(min=1)
        shift = total / count
        variance = (self.variance.double() * self.count + squares) / count - shift.square()
        if self.fixed is not None:
            shift = shift.masked_fill(self.fixed, 0)
            variance = torch.where(self.fixed, self.variance, variance)
        self.mean.add_(shift)
        self.variance.copy_(variance.clamp(min=0))
        self.count.add_((added[0] if self.group is None else added).long())


def observation_normalizer(
    codec: ObservationCodec, network: NetworkConfig
) -> RunningNormalizer | None:
    """Build the normaliser that `network.normalize_observations` asks for, if any.

    With `vectors`, it only scales bytes into [0, 1], and leaves binary and one-hot parts alone.
    """
    if not network.has_normalizer:
        return None
    normalizer = RunningNormalizer(codec.size)
    if network.normalize_observations == "vectors":
        normalizer.fixed = torch.zeros(codec.size, dtype=torch.bool)
        for part in codec.parts:
            normalizer.fixed[part.columns] = not part.has_units
            normalizer.variance[part.columns] = 255**2 if part.is_bytes else 1
    return normalizer
