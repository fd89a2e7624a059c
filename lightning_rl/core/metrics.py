"""Collecting the numbers that training produces, without waiting on the device for each."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor

from lightning_rl.core.capture import live
from lightning_rl.core.ranks import Ranks
from lightning_rl.errors import RunError


class MetricWindow:
    """Means of named scalars over the updates since the last report, and over ranks.

    A torchmetrics `MeanMetric` for each name would cost more than a small network's update.
    """

    def __init__(self) -> None:
        self._pending: dict[str, list[Tensor]] = defaultdict(list)
        self._sums: dict[str, tuple[float, int]] = {}
        self._compiled: dict[str, Tensor | float] = {}

    @partial(live, can_wait=True)
    def add(self, name: str, value: Tensor | float) -> None:
        """Add one number, or a tensor with no axes, to the mean that is logged as `name`.

        Args:
            name: The metric's name, such as `loss/auxiliary`.
            value: It is detached, and is not read from its device until the rollout ends.
        """
        if torch.compiler.is_compiling():  # which would recompile for each length of a list
            self._compiled[name] = value.detach() if isinstance(value, Tensor) else value
        elif isinstance(value, Tensor):
            self._pending[name].append(value.detach())
        else:
            _accumulate(self._sums, name, value, 1)

    def keep_compiled(self) -> None:
        """Take in what a compiled function has just added."""
        while self._compiled:
            self.add(*self._compiled.popitem())

    def first_non_finite(self) -> str | None:
        """The name of a metric that has been NaN or infinite, a loss before any other."""
        self._read_pending()
        names = [name for name, (total, _) in self._sums.items() if not math.isfinite(total)]
        return min(names, key=lambda name: not name.startswith("loss/")) if names else None

    def take_means(self, ranks: Ranks) -> dict[str, float]:
        """Return each name's mean over all ranks, and start a new window."""
        self._read_pending()
        merged: dict[str, tuple[float, int]] = {}
        for sums in ranks.gather(self._sums):
            for name, (total, count) in sums.items():
                _accumulate(merged, name, total, count)
        self._sums = {}
        return {name: total / count for name, (total, count) in merged.items()}

    def _read_pending(self) -> None:
        for name, values in self._pending.items():
            _accumulate(self._sums, name, sum(torch.stack(values).tolist()), len(values))
        self._pending.clear()


def _accumulate(sums: dict[str, tuple[float, int]], name: str, total: float, count: int) -> None:
    old_total, old_count = sums.get(name, (0.0, 0))
    sums[name] = (old_total + total, old_count + count)


def prefixed(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


def check_finite(
    metrics: MetricWindow, env_steps: int, weights: Iterable[tuple[str, Tensor]] = ()
) -> None:
    """Stop the run if a loss, another metric or one of the named `weights` is not finite."""
    broken = (name for name, tensor in weights if not torch.isfinite(tensor).all())
    name = metrics.first_non_finite() or next(broken, None)
    if name is not None:
        raise RunError(
            f"{name} is not finite at step {env_steps}; the observations and rewards were finite, "
            "so look at how it is computed, or try a lower algorithm.lr"
        )
