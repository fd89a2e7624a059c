"""Reward normalisation."""

from typing import Any

import torch
from torch import Tensor

from lightning_rl.data.rollout import Rollout
from lightning_rl.functional.shapes import per_objective


class DiscountedReturns:
    """Each env's discounted sum of rewards so far, whose spread is the scale that rewards get."""

    def __init__(
        self, gamma: float, shape: int | tuple[int, ...], device: torch.device | str = "cpu"
    ) -> None:
        """`shape` is that of one step's rewards."""
        self._gamma = gamma
        self._returns = torch.zeros(shape, device=device)

    def advance(self, rollout: Rollout, reward: Tensor) -> Tensor:
        """The running return after each step, shaped as `reward`."""
        returns, carried = [], self._returns
        goes_on = per_objective(~rollout.done, reward).to(reward.dtype)
        for reward_t, decay in zip(reward, self._gamma * goes_on, strict=True):
            returns.append(carried + reward_t)
            carried = returns[-1] * decay
        self._returns.copy_(carried)
        return torch.stack(returns)

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self._returns.to("cpu", copy=True)}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if saved["returns"].shape == self._returns.shape:  # or else the envs have changed
            self._returns.copy_(saved["returns"])
