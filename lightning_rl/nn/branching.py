"""Action values for continuous actions, through a grid of bins in each dimension."""

from typing import Any

import torch
from torch import Tensor

from lightning_rl.errors import InputError, SettingError
from lightning_rl.nn.q_policy import OptimisticQPolicy, QPolicy, SampledQPolicy

_ROUNDING = 1e-6


class BranchingPolicy(QPolicy):
    """A `QPolicy` that discretises each dimension of a `Box`. Discrete actions need no bins.

    Args:
        *spaces_and_network: As for `QPolicy`.
        **options: Those of `QPolicy`, and three more. `bins` is the number of evenly spaced values
            per dimension. They cover the middle `bin_span` of its range, ends included. With
            `initial_span`, only the bins within the buffer `span`, which starts there, are allowed.
    """

    span: Tensor
    distance: Tensor | None  # from each bin to the middle, `[dimension, bin]`, if `span` grows

    def __init__(self, *spaces_and_network: Any, **options: Any) -> None:
        super().__init__(*spaces_and_network, **options)
        self.register_buffer("distance", None, persistent=False)
        span = options.get("initial_span")
        if span:
            key = "algorithm.initial_span"
            if not self.is_binned:
                raise SettingError(key, f"{key} is for a Box of actions, not {self.actions.space}")
            distance = self.to_action(torch.arange(options["bins"])).abs() - _ROUNDING
            if (distance <= span).sum() < 2 or span > options["bin_span"]:
                raise SettingError(
                    key, f"{key} must include at least two bins, and be within algorithm.bin_span"
                )
            self.distance = distance.repeat(self.actions.size, 1)
            self.register_buffer("span", torch.tensor(span))

    def allowed(self, mask: Tensor | None) -> Tensor | None:
        return super().allowed(mask) if self.distance is None else self.distance <= self.span

    @property
    def is_binned(self) -> bool:
        """Whether the actions are continuous, so that choices are bins."""
        return self.actions.choices is None

    def action_choices(self) -> tuple[int, ...]:
        if not self.actions.is_bounded:
            raise InputError(
                f"bins need finite bounds, and the actions are {self.actions.space}; set "
                "env.action_bounds=[-1,1] or the like, or use ppo"
            )
        bins = (self.options["bins"],) * self.actions.size
        return bins if self.is_binned else super().action_choices()

    def to_action(self, choice: Tensor) -> Tensor:
        if not self.is_binned:
            return super().to_action(choice)
        return (2 * choice / (self.options["bins"] - 1) - 1) * self.options["bin_span"]

    def to_choice(self, action: Tensor) -> Tensor:
        if not self.is_binned:
            return super().to_choice(action)
        last = self.options["bins"] - 1
        # Clamped, as a resumed run's buffer may hold actions from a wider grid.
        return torch.round((action / self.options["bin_span"] + 1) * last / 2).clamp(0, last).long()


class OptimisticBranchingPolicy(BranchingPolicy, OptimisticQPolicy):
    """`OptimisticQPolicy` over bins."""


class SampledBranchingPolicy(BranchingPolicy, SampledQPolicy):
    """`SampledQPolicy` over bins."""


BRANCHING_POLICIES: dict[type[QPolicy], type[QPolicy]] = {
    QPolicy: BranchingPolicy,
    OptimisticQPolicy: OptimisticBranchingPolicy,
    SampledQPolicy: SampledBranchingPolicy,
}
