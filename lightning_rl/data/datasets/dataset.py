"""A dataset in memory, and the batches that are drawn from it."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_rl.data.rollout import Rollout


class Transitions(NamedTuple):
    """Single steps of a dataset, `[batch, ...]`, encoded as a policy takes and gives them."""

    observation: Tensor
    action_mask: Tensor | None
    action: Tensor
    reward: Tensor  # neither scaled nor normalised
    terminated: Tensor  # False after truncation
    next_observation: Tensor


@dataclass(frozen=True, eq=False)
class Dataset:
    """Episodes end to end. Each has one more observation, and mask, than it has steps."""

    observation: Tensor
    action_mask: Tensor | None
    row: Tensor  # of each step's observation; the next row is the one that it led to
    action: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    episode_step: Tensor

    def __len__(self) -> int:
        return len(self.action)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors().values())

    def to(self, device: torch.device | str) -> "Dataset":
        return Dataset(**vars(self) | {name: x.to(device) for name, x in self._tensors().items()})

    def checksum(self) -> int:
        total = 0
        for tensor in self._tensors().values():
            single = tensor.float() if tensor.dtype == torch.float64 else tensor
            total = zlib.crc32(single.numpy(force=True).data, total)
        return total

    def transitions(self, steps: Tensor, device: torch.device | str) -> Transitions:
        """Gather the steps with the indices `steps`, which may have any shape, onto `device`."""
        steps = steps.to(self.row.device)
        rows = self.row[steps]
        return Transitions(
            self.observation[rows].to(device),
            None if self.action_mask is None else self.action_mask[rows].to(device),
            self.action[steps].to(device),
            self.reward[steps].to(device),
            self.terminated[steps].to(device),
            self.observation[rows + 1].to(device),
        )

    def rollout(self, steps: Tensor, device: torch.device | str) -> Rollout:
        """Gather the steps with the indices `steps`, `[time, env]`, as a rollout on `device`."""
        taken, masks = self.transitions(steps, device), self.action_mask
        no_state = torch.zeros(*steps.shape, 0, device=device)
        return Rollout(
            **taken._asdict(),
            state=no_state,
            next_state=no_state,
            truncated=self.truncated[steps].to(device),
            episode_step=self.episode_step[steps].to(device),
            next_action_mask=None if masks is None else masks[self.row[steps] + 1].to(device),
        )
