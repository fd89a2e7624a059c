"""From an env's rewards to those that are learned from: their layout, and their scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from lightning_rl.core.normalization import Normalization
from lightning_rl.data.agents import by_agent
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import WITH_REPLAY
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.functional.shapes import per_objective
from lightning_rl.nn.normalization import RunningNormalizer
from lightning_rl.schema import Fraction, Positive, setting


@dataclass(frozen=True, kw_only=True)
class RewardSettings:
    """The keys of the `algorithm` section that every algorithm which learns values has."""

    gamma: Fraction = 0.99
    """The discount."""
    normalize_rewards: bool | Literal["auto"] = setting(
        "auto", resume="fixed", resume_when=WITH_REPLAY
    )
    """Learn values as `(value - baseline) / spread`, both fixed before training. `auto` does [if
    the units call for it](normalization.md)."""
    reward_scale: Positive = setting(1.0, resume="fixed", resume_when=WITH_REPLAY)
    """Multiplies the rewards that are learned from, after clipping and normalising. Logged returns
    stay raw."""
    reward_clip: Positive | None = setting(None, resume="fixed", resume_when=WITH_REPLAY)
    """Learn from rewards clipped to plus or minus this."""


def transform_rewards(
    settings: RewardSettings,
    normalization: Normalization,
    reward: Tensor,
    terminated: Tensor,
    valid: Tensor | None = None,
    running_scale: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Clip, normalise and scale rewards, as the settings say.

    Normalising takes the baseline off every value and divides it by the spread. That is reward
    shaping by a constant potential, so the best policy stays the same.

    Args:
        settings: The algorithm's settings.
        normalization: The run's baseline and spread.
        reward: The env's rewards, in any shape.
        terminated: Whether each step ended its episode.
        valid: False on padding, whose reward stays zero.
        running_scale: A further step of normalisation, such as by the spread of recent returns.
    """
    if settings.reward_clip is not None:
        reward = reward.clamp(-settings.reward_clip, settings.reward_clip)
    if settings.normalize_rewards:
        baseline, spread = normalization.baseline, normalization.spread
        if baseline:
            offset = torch.where(terminated, baseline, (1 - settings.gamma) * baseline)
            reward = reward - (offset if valid is None else offset * valid)
        reward = reward if spread == 1 else reward / spread
        reward = reward if running_scale is None else running_scale(reward)
    return reward if settings.reward_scale == 1 else reward * settings.reward_scale


class RewardLayout:
    """What one env's reward is at one step: a number, one for each objective, or for each agent.

    Attributes:
        shape: The shape of that reward: `()`, `(objectives,)` or `(agents,)`.
        groups: For a team, how many agents each group has. A group shares its weights.
    """

    def __init__(self, interface: EnvInterface) -> None:
        self._team = team = interface.team
        self.shape: tuple[int, ...] = (len(team.agents),) if team else interface.reward_shape
        self.groups = team.sizes if team else None

    def split(self, rollout: Rollout) -> Rollout:
        """The rollout with rewards `[time, env, *shape]`. Each agent also has its own endings."""
        return by_agent(rollout, self._team)

    def normalizer(self) -> RunningNormalizer:
        """Running statistics of such rewards, or of their returns. A group's agents share them."""
        if self.groups:
            return RunningNormalizer.by_group(self.groups)
        return RunningNormalizer(math.prod(self.shape))


class DiscountedReturns:
    """Each env's discounted sum of the rewards so far in its episode."""

    def __init__(
        self, gamma: float, shape: int | tuple[int, ...], device: torch.device | str = "cpu"
    ) -> None:
        """`shape` is that of one step's rewards, `[env, ...]`."""
        self._gamma = gamma
        self._returns = torch.zeros(shape, device=device)

    def advance(self, rollout: Rollout, reward: Tensor) -> Tensor:
        """The running return after each step, shaped as `reward`."""
        returns, carried = [], self._returns
        continues = per_objective(~rollout.done, reward).to(reward.dtype)
        for reward_t, decay in zip(reward, self._gamma * continues, strict=True):
            returns.append(carried + reward_t)
            carried = returns[-1] * decay
        self._returns.copy_(carried)
        return torch.stack(returns)

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self._returns.to("cpu", copy=True)}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if saved["returns"].shape == self._returns.shape:  # or else the envs have changed
            self._returns.copy_(saved["returns"])
