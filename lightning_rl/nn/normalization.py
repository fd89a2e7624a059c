"""Scaling observations and rewards."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.envs.observations import ObservationCodec, Part, Table
from lightning_rl.errors import SettingError, suggestion
from lightning_rl.functional.chunks import rows_per_pass
from lightning_rl.nn.cells import OneHotCell
from lightning_rl.nn.config import InputRange, NetworkConfig
from lightning_rl.nn.encoders import image_parts
from lightning_rl.nn.precision import FullPrecisionModule
from lightning_rl.plugins import Plugin, import_object

SumOverRanks = Callable[[Tensor], Tensor]

_KEY = "network.normalize_observations"
_LARGEST_CODE = 31  # bytes that go above this are pixels
_MOST_NUMBERS_PER_UPDATE = 2**20
_USUAL_SPREADS = (0.02, 3.0)  # of a column; default settings suit these as they are
_SMALLEST_USUAL_MAX_SPREAD, _LARGEST_USUAL_MEAN = 0.3, 3.0
_RAW, _STANDARDIZED, _MEASUREMENT, _BYTES = range(4)  # how `AutoNormalizer` treats a column
_ENOUGH_SAMPLES = 1000  # to judge a column's units by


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
    is_auto = False  # it judges units from the data, and reads `float64`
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
            centred = x[start : start + size].to(self.mean.dtype).double() - self.mean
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


class AutoNormalizer(RunningNormalizer):
    """Standardises the measurements in an observation, at any scale, and leaves the rest intact.

    What a column holds is judged from the data so far. One with only -1, 0 and 1 is a flag or a
    mask, and is passed on as it is. A grid of bytes is divided by 255 if it holds pixels, and
    otherwise by the size of its nonzero codes. Columns that a network reads with shared weights,
    such as the items of a set, share their statistics, so that equal items stay equal.

    A measurement of a usual size is left as it is. Beyond that size the correction fades in. So
    `mean` and `variance`, which are applied, are `strength` of the way to `data_mean` and
    `data_variance`.
    """

    is_auto = True
    epsilon = 1e-60
    group: Tensor
    kind: Tensor  # of each column
    pixel_count: Tensor
    limits: Tensor
    data_mean: Tensor
    data_variance: Tensor
    strength: Tensor

    def __init__(self, codec: ObservationCodec, network: NetworkConfig) -> None:
        super().__init__(codec.size)
        self.double()
        self.count = torch.zeros(codec.size, dtype=torch.int64)
        self.group = torch.arange(codec.size)
        self.register_buffer("pixel_count", torch.zeros_like(self.count))  # bytes above any code
        self.register_buffer("kind", torch.zeros_like(self.count), persistent=False)
        has_own_encoder = isinstance(network.encoder, Plugin)
        images = [] if has_own_encoder else image_parts(codec, network)
        for part in codec.parts:
            mode, columns = _mode_of(part, network), part.columns
            kind = _STANDARDIZED if mode else _RAW
            if mode == "auto":  # a vector of bytes is no picture
                is_grid = len(part.shape) > 1
                kind = _BYTES if part.is_bytes and (is_grid or has_own_encoder) else _MEASUREMENT
                if part in images or (has_own_encoder and is_grid):
                    is_table = len(part.shape) == 2 and not (part in images or part.is_image)
                    period = part.shape[-1] if is_table else 1
                    offsets = self.group[columns] - columns.start
                    self.group[columns] = columns.start + offsets % period
            self.kind[columns] = kind
            self.variance[columns] = 255**2 if part.is_bytes and kind != _MEASUREMENT else 1
        self.register_buffer("data_mean", self.mean.clone())
        self.register_buffer("data_variance", self.variance.clone())
        self.register_buffer("strength", torch.zeros_like(self.mean))
        self.register_buffer("limits", torch.where(self.kind == _RAW, torch.inf, self.limit), False)

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.mean.to(x.dtype)) * self.scale.to(x.dtype)
        return torch.minimum(x, self.limits).maximum(-self.limits)

    @torch.no_grad()
    def update(
        self,
        x: Tensor,
        sum_over_ranks: SumOverRanks = lambda sums: sums,
        valid: Tensor | None = None,
    ) -> None:
        stride = x.numel() // _MOST_NUMBERS_PER_UPDATE | 1  # odd, so that it meets every env
        x = x[::stride].double()
        is_bytes, may_be_flag = self.kind == _BYTES, self.kind == _MEASUREMENT
        counted = (x != 0) | ~is_bytes
        if valid is not None:
            counted = counted & valid.reshape(-1, 1)[::stride]

        def totals(*terms: Tensor) -> Tensor:
            sums = (torch.stack([term.double() for term in terms]) * counted).sum(1)
            by_group = torch.zeros_like(sums).index_add_(1, self.group, sums)
            return sum_over_ranks(by_group)[:, self.group]

        is_measurement = (x != 0) & (x.abs() != 1)
        added, measured, pixels, total = totals(
            counted, is_measurement, x > _LARGEST_CODE, x - self.data_mean
        )
        self.pixel_count += pixels.long() * is_bytes
        is_flag = may_be_flag & (self.count == 0) & (measured == 0)
        is_updated = (self.kind != _RAW) & ~is_flag & (added > 0)
        count = (self.count + added).clamp(min=1)
        shift = total / count * (is_updated & ~is_bytes)
        mean = self.data_mean.add_(shift)
        # A second pass, about the new mean: one pass would lose a small spread far from zero.
        squares = totals((x - mean).square())[0] + self.count * (self.data_variance + shift**2)
        variance = (squares / count).maximum((1e-14 * mean).square())  # above mere rounding
        variance = variance.where(is_updated, self.data_variance)
        self.data_variance.copy_(variance.masked_fill(self.pixel_count > 0, 255**2))
        self.count += added.long() * is_updated
        self._apply_statistics()

    def _apply_statistics(self) -> None:
        may_be_flag = self.kind == _MEASUREMENT
        spread, is_measured = self.data_variance.sqrt(), may_be_flag & (self.count > 0)
        low, high = _USUAL_SPREADS
        excess = (spread / high).maximum(low / spread)
        excess = excess.maximum(_SMALLEST_USUAL_MAX_SPREAD / (spread * is_measured).max())
        strength = fade_in(excess).where(may_be_flag, 1) * (is_measured | ~may_be_flag)
        self.variance.copy_(self.data_variance ** strength.maximum(self.strength))
        is_known = self.count >= _ENOUGH_SAMPLES  # from then on, a correction is never taken back
        centring = fade_in(self.data_mean.abs() * self.scale / _LARGEST_USUAL_MEAN)
        self.mean.copy_(self.data_mean * centring.maximum(strength).maximum(self.strength))
        self.strength.copy_(self.strength.maximum(strength * is_known))


class PartsNormalizer(nn.Module):
    """Scales an observation that has a `Sequence`, a `Graph` or `Text`, one part at a time.

    The items of a table share their statistics, to which empty slots add nothing. So the
    statistics depend on neither the order of the items nor their padding. Text is left as it is.
    """

    def __init__(self, codec: ObservationCodec, network: NetworkConfig) -> None:
        super().__init__()
        self.is_auto = network.normalize_observations not in (True, "vectors")
        self.blocks = nn.ModuleList(
            _Block(part, table, network) for part in codec.parts for table in part.tables or [None]
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([block(x) for block in self.blocks], -1)

    def update(
        self,
        x: Tensor,
        sum_over_ranks: SumOverRanks = lambda sums: sums,
        valid: Tensor | None = None,
    ) -> None:
        """Add samples to the statistics, as `RunningNormalizer.update` does."""
        x = x if valid is None else x[valid.reshape(-1)]
        for block in self.blocks:
            assert isinstance(block, _Block)
            block.update(x, sum_over_ranks)


class _Block(nn.Module):
    """Scales one `table` of a `part`, or a part that has no tables."""

    byte_scale: Tensor | None

    def __init__(self, part: Part, table: Table | None, network: NetworkConfig) -> None:
        super().__init__()
        self.columns, self.table = (table or part).columns, table
        self.normalizer: Normalizer | None = None
        self.register_buffer("byte_scale", None, persistent=False)
        space = table.item.space if table and table.item else part.space
        if part.is_padded and space is part.space:  # text, or edges with no features
            return
        for key in reversed(part.path):  # where `network.normalize_observations` looks for it
            space = spaces.Dict({str(key): space})
        if table and isinstance(network.encoder, str):  # no CNN reads an item
            network = replace(network, encoder="mlp")
        codec = ObservationCodec(space)
        self.normalizer, self.byte_scale = observation_normalizer(codec, network), byte_scale(codec)

    def forward(self, x: Tensor) -> Tensor:
        x, table = x[..., self.columns], self.table
        if self.normalizer is None and self.byte_scale is None:
            return x
        if table is None:
            return scale_observations(x, self.normalizer, self.byte_scale)
        rows = x.unflatten(-1, (table.slots, -1))
        items = scale_observations(rows[..., table.header :], self.normalizer, self.byte_scale)
        return torch.cat([rows[..., : table.header], items * rows[..., :1]], -1).flatten(-2)

    def update(self, x: Tensor, sum_over_ranks: SumOverRanks) -> None:
        if self.normalizer is None:
            return
        x, table = x[:, self.columns], self.table
        if table is not None:
            rows = x.unflatten(1, (table.slots, table.width))
            x = rows[rows[..., 0] > 0][:, table.header :]
        self.normalizer.update(x, sum_over_ranks)


Normalizer = RunningNormalizer | PartsNormalizer


def fade_in(excess: Tensor) -> Tensor:
    """From 0 for a size that is at most its limit, to 1 where it is three times that."""
    return (excess.log() / math.log(3)).clamp(0, 1)


def _mode_of(part: Part, network: NetworkConfig) -> bool | str:
    """How a part is normalised: the setting for its key, with `auto` off where it has no place."""
    setting = network.normalize_observations
    mode: bool | str = "auto"
    if isinstance(setting, dict):
        mode = next((setting[key] for key in _keys_of(part) if key in setting), mode)
    is_integer = np.issubdtype(part.space.dtype, np.integer)
    if mode != "auto" or part.is_bytes:
        return mode
    # An encoder of the user's own may look whole numbers up, as `nn.Embedding` does.
    return part.has_units and not (is_integer and isinstance(network.encoder, Plugin)) and "auto"


def _keys_of(part: Part) -> list[str]:
    """The dotted keys that cover a part, the narrowest first."""
    return [".".join(map(str, part.path[:length])) for length in range(len(part.path), 0, -1)]


def check_normalized_keys(space: spaces.Space, network: NetworkConfig) -> None:
    """Refuse a key of `network.normalize_observations` that the observations do not have."""
    if isinstance(network.normalize_observations, dict):
        known = sorted({key for part in ObservationCodec(space).parts for key in _keys_of(part)})
        for key in network.normalize_observations.keys() - set(known):
            hint = suggestion(key, known) or f"; it has {', '.join(known) or 'no keys'}"
            raise SettingError(f"{_KEY}.{key}", f"{_KEY}: the observation has no '{key}'{hint}")


def scale_observations(
    x: Tensor, normalizer: nn.Module | None, bytes_factor: Tensor | None
) -> Tensor:
    """Scale flat observations by their normaliser, or else their bytes into [0, 1]."""
    if not getattr(normalizer, "is_auto", False):  # which alone can use the bits of a float64
        x = x.float()
    if normalizer is not None:
        return normalizer(x)
    return x if bytes_factor is None else x * bytes_factor


def observation_normalizer(codec: ObservationCodec, network: NetworkConfig) -> Normalizer | None:
    """Build the normaliser that `network.normalize_observations` asks for, if any.

    With `vectors`, it only scales bytes into [0, 1], and leaves binary and one-hot parts alone.
    """
    setting, encoder = network.normalize_observations, network.encoder
    if any(part.is_padded for part in codec.parts):
        if network.input_range:
            key = "network.input_range"
            raise SettingError(key, f"{key} cannot scale a Sequence, a Graph or Text; leave it out")
        return PartsNormalizer(codec, network)
    if setting is False or network.input_range:
        return None
    if setting not in (True, "vectors"):
        is_raw = isinstance(encoder, Plugin) and import_object(encoder.class_path) is OneHotCell
        has_work = any(_mode_of(part, network) for part in codec.parts)
        return AutoNormalizer(codec, network) if has_work and not is_raw else None
    normalizer = RunningNormalizer(codec.size)
    if network.normalize_observations == "vectors":
        normalizer.fixed = torch.zeros(codec.size, dtype=torch.bool)
        for part in codec.parts:
            normalizer.fixed[part.columns] = not part.has_units
            normalizer.variance[part.columns] = 255**2 if part.is_bytes else 1
    return normalizer
