"""Acting at random."""

import torch
from torch import Tensor

from lightning_rl.envs.actions import ActionCodec, CompositeActionCodec
from lightning_rl.functional.q_learning import random_actions
from lightning_rl.nn.policy import Policy


class UniformPolicy(Policy):
    """Samples uniformly from the allowed actions, or from [-1, 1] for continuous ones."""

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        if not isinstance(self.actions, CompositeActionCodec):
            return _sample(self.actions, state, mask, generator), state
        parts = [
            _sample(part, state, None if mask is None else mask[:, columns], generator).float()
            for _, part, columns in self.actions.leaves()
        ]
        return torch.cat(parts, -1), state


def _sample(
    actions: ActionCodec, state: Tensor, mask: Tensor | None, generator: torch.Generator | None
) -> Tensor:
    shape, choices, device = (len(state), actions.size), actions.choices, state.device
    if choices is None:
        return torch.empty(shape, device=device).uniform_(-1, 1, generator=generator)
    if mask is None:
        mask = (torch.arange(max(choices)) < torch.tensor(choices).unsqueeze(1)).to(device)
    return random_actions((*shape, max(choices)), mask[..., : max(choices)], generator)
