"""Action values for continuous actions, through a grid of bins in each dimension."""

import torch
from torch import Tensor

from lightning_rl.errors import InputError
from lightning_rl.nn.q_policy import OptimisticQPolicy, QPolicy, SampledQPolicy


class BranchingPolicy(QPolicy):
    """Chooses among `bins` evenly spaced values for each dimension of a `Box`.

    They cover the middle `bin_span` of its range, ends included. Discrete actions need no bins.
    """

    @property
    def is_binned(self) -> bool:
        return self.actions.choices is None

    def action_choices(self) -> tuple[int, ...]:
        if not self.actions.is_bounded:
            raise InputError(
                f"bins need finite bounds, and the actions are {self.actions.space}; give the "
                "action space bounds, or use ppo"
            )
        return self.actions.choices or (self.options["bins"],) * self.actions.size

    def to_action(self, choice: Tensor) -> Tensor:
        if not self.is_binned:
            return choice
        return (2 * choice / (self.options["bins"] - 1) - 1) * self.options["bin_span"]

    def to_choice(self, action: Tensor) -> Tensor:
        if not self.is_binned:
            return action
        last = self.options["bins"] - 1
        # Clamped, as a resumed run's buffer may hold actions from a wider grid.
        return torch.round((action / self.options["bin_span"] + 1) * last / 2).clamp(0, last).long()


class OptimisticBranchingPolicy(BranchingPolicy, OptimisticQPolicy):
    pass


class SampledBranchingPolicy(BranchingPolicy, SampledQPolicy):
    pass


WITH_BINS: dict[type[QPolicy], type[QPolicy]] = {
    QPolicy: BranchingPolicy,
    OptimisticQPolicy: OptimisticBranchingPolicy,
    SampledQPolicy: SampledBranchingPolicy,
}
