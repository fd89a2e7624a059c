"""From an env's rewards to those that are learned from: their layout, and their scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from lightning_rl.data.agents import by_agent
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import WITH_REPLAY
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.functional.shapes import per_objective
from lightning_rl.migrations import REWARDS
from lightning_rl.nn.normalization import RunningNormalizer, SumOverRanks, fade_in
from lightning_rl.nn.precision import FullPrecisionModule
from lightning_rl.schema import Fraction, Positive, setting
from lightning_rl.schema.convert import convert

_USUAL_SIZES = (0.1, 3.0)  # of the nonzero rewards; default settings suit these as they are
_LARGEST_EVENT = 10.0  # the most that a rare reward is scaled up to


@dataclass(frozen=True, kw_only=True)
class RewardUnits:
    """Fixed units: values are learned as `(value - baseline) / spread`."""

    baseline: float = 0.0
    """What is taken off every value."""
    spread: Positive = 1.0
    """What every value is then divided by."""


RewardNormalization = bool | Literal["auto"] | RewardUnits


@dataclass(frozen=True, kw_only=True)
class RewardSettings:
    """The keys of the `algorithm` section that every algorithm which learns values has."""

    gamma: Fraction = 0.99
    """The discount."""
    normalize_rewards: RewardNormalization = setting(
        "auto", resume="fixed", resume_when=WITH_REPLAY
    )
    """Learn values as `(value - baseline) / spread`, which follow the run's rewards. `auto` does
    [as far as the units call for it](normalization.md), and a mapping fixes the two."""
    reward_scale: Positive = setting(1.0, resume="fixed", resume_when=WITH_REPLAY)
    """Multiplies the rewards that are learned from, after clipping and normalising. Logged returns
    stay raw."""
    reward_clip: Positive | None = setting(None, resume="fixed", resume_when=WITH_REPLAY)
    """Learn from rewards clipped to plus or minus this."""

    @property
    def adapts_reward_units(self) -> bool:
        """Whether a `RewardNormalizer` follows the rewards. `auto` yields to a given scale."""
        setting = self.normalize_rewards
        return setting is True or (setting == "auto" and not self._has_own_units)

    @property
    def _has_own_units(self) -> bool:
        return self.reward_scale != 1 or self.reward_clip is not None

    def continuing(self, saved: object, is_new_run: bool) -> Self:
        """These settings, for weights that were trained with `normalize_rewards` at `saved`."""
        is_left_open = self.normalize_rewards == "auto" and not (is_new_run and self._has_own_units)
        if is_left_open or (self.normalize_rewards is True and isinstance(saved, dict)):
            return replace(self, normalize_rewards=convert(RewardNormalization, saved, REWARDS))
        return self


def transform_rewards(
    settings: RewardSettings,
    reward: Tensor,
    terminated: Tensor,
    valid: Tensor | None = None,
    running_scale: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Clip and scale rewards, and convert them to any fixed `RewardUnits`, as the settings say.

    Args:
        settings: The algorithm's settings.
        reward: The env's rewards, in any shape.
        terminated: Whether each step ended its episode.
        valid: False on padding, whose reward stays zero.
        running_scale: A further step of normalisation, such as by the spread of recent returns.
    """
    if settings.reward_clip is not None:
        reward = reward.clamp(-settings.reward_clip, settings.reward_clip)
    units = settings.normalize_rewards
    if isinstance(units, RewardUnits):
        if units.baseline:
            offset = torch.where(terminated, units.baseline, (1 - settings.gamma) * units.baseline)
            reward = reward - (offset if valid is None else offset * valid)
        reward = reward if units.spread == 1 else reward / units.spread
    if running_scale is not None:
        reward = running_scale(reward)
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


class RewardNormalizer(FullPrecisionModule):
    """Has values learned as `(value - baseline) / spread`, both from all the rewards so far.

    The baseline is the one value for all states at which the TD errors average zero, and the spread
    is the size of those errors. Taking it off is reward shaping by a constant potential, so the
    best policy stays the same. Under `auto`, rewards of a usual size are left exactly as they are,
    and the correction fades in beyond that, so that the units never jump.

    Args:
        settings: The algorithm's settings.
        layout: Each objective, or each group of a team, has units of its own.
    """

    sums: Tensor
    baseline: Tensor
    spread: Tensor
    same_group: Tensor

    def __init__(self, settings: RewardSettings, layout: RewardLayout) -> None:
        super().__init__()
        self._gamma, self._scale = settings.gamma, settings.reward_scale
        self._is_auto = settings.normalize_rewards == "auto"
        # Hindsight replays other rewards than those that happened, whose mean says nothing.
        self._has_baseline = not getattr(settings, "her", False)
        group = torch.repeat_interleave(
            torch.tensor(layout.groups or [1] * math.prod(layout.shape))
        )
        self.register_buffer("same_group", (group[:, None] == group).double(), persistent=False)
        self.register_buffer("sums", torch.zeros(8, len(group), dtype=torch.float64))
        self.register_buffer("baseline", torch.zeros(len(group), dtype=torch.float64))
        self.register_buffer("spread", torch.ones(len(group), dtype=torch.float64))

    def forward(self, reward: Tensor, discount: Tensor) -> Tensor:
        """Convert (n-step) rewards, whose `discount` is `gamma**n`, or zero after termination."""
        shaped = reward - self.baseline * (1 - discount.double())
        return (shaped * (self._scale / self.spread)).to(reward.dtype)

    def convert_steps(
        self, reward: Tensor, terminated: Tensor, valid: Tensor | None = None
    ) -> Tensor:
        """Convert the rewards of single steps. Those of padding stay zero."""
        reward = self(reward, self._discount(per_objective(terminated, reward)))
        return reward if valid is None else reward * per_objective(valid, reward)

    @torch.no_grad()
    def update(
        self,
        reward: Tensor,
        terminated: Tensor,
        valid: Tensor | None = None,
        sum_over_ranks: SumOverRanks = lambda sums: sums,
        accumulate: Callable[[Tensor], Tensor] = lambda error: error,
    ) -> None:
        """Add steps to the statistics.

        Args:
            reward: What `transform_rewards` gave, with any last axis of objectives or agents.
            terminated: Whether each step ended its episode.
            valid: False on padding.
            sum_over_ranks: Sums a tensor over all ranks, so that they keep equal units.
            accumulate: From TD errors to the quantity whose size is the spread, such as returns.
        """
        reward, ending = reward.double(), 1 - self._discount(per_objective(terminated, reward))
        counted = (
            torch.ones_like(reward) if valid is None else per_objective(valid, reward).double()
        )

        def add(sums: Tensor, *terms: Tensor) -> Tensor:
            added = (torch.stack(terms) * counted).view(len(terms), -1, len(self.spread)).sum(1)
            return sums.add_(sum_over_ranks(added @ self.same_group))

        terms = counted, reward, ending, reward.square(), (reward != 0).double()
        count, total, endings, squares, nonzero = add(self.sums[:5], *terms)
        baseline = _ratio(total, endings) * self._has_baseline
        error = (reward - baseline * ending) * counted
        second, fourth, accumulated = add(self.sums[5:], error**2, error**4, accumulate(error) ** 2)

        size = _ratio(squares, nonzero).sqrt()
        size = size.where(size > 0, 1)
        # `sqrt(fourth / second)` is the size of the errors that matter, however rare they are.
        least = _ratio(fourth, second).sqrt() / _LARGEST_EVENT
        step_spread, spread = (
            _ratio(x, count).sqrt().maximum(least) for x in (second, accumulated)
        )
        varies = step_spread > 1e-6 * size  # by more than rounding
        step_spread, spread = step_spread.where(varies, size), spread.where(varies, size)
        strength = torch.ones_like(size)
        if self._is_auto:
            low, high = _USUAL_SIZES
            excess = (size / high).maximum(low / size).maximum(low * size / step_spread)
            strength = fade_in(excess)
        self.baseline.copy_(strength * baseline)
        self.spread.copy_((strength * spread.log()).exp())

    def _discount(self, terminated: Tensor) -> Tensor:
        return self._gamma * (~terminated).double()


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return (numerator / denominator).where(denominator > 0, 0)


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
