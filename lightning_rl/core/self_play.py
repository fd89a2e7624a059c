"""Self-play: the opponents that a policy meets while it learns a turn-based game."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.core.capture import Captures
from lightning_rl.core.local_state import LocalState
from lightning_rl.core.off_policy.targets import frozen_copy
from lightning_rl.core.on_policy.objective import Objective
from lightning_rl.core.opponents import PolicyOpponent, random_policy
from lightning_rl.core.ranking import Scores
from lightning_rl.data.collector import Collector
from lightning_rl.envs.adapters.games import Games, Turn
from lightning_rl.errors import SettingError
from lightning_rl.nn.policy import Policy
from lightning_rl.schema import Condition, Fraction, NonNegative, PositiveInt, setting

_NO_GAME = Condition("on an env that is not turn-based", lambda x: not x.interface.is_turn_based)
_POOL = "self_play/pool"
_STANDARD_ERRORS = 2.5  # by which a score is clearly lower than the highest of many


@dataclass(frozen=True, kw_only=True)
class SelfPlaySettings:
    past_opponents: Fraction = setting(0.35, unused=_NO_GAME)
    """The share of [turn-based games](games.md) that is played against an earlier policy."""
    random_opponents: Fraction = setting(0.3, unused=_NO_GAME)
    """The share that is played against random moves. The current policy plays the rest."""
    opponent_pool_size: PositiveInt = setting(16, unused=_NO_GAME)
    """How many earlier policies are kept, as a uniform sample of the run so far."""
    game_entropy_weight: NonNegative = setting(0.1, unused=_NO_GAME)
    """Added to `entropy_weight` in a game, so that the policy goes on meeting rare positions."""

    def check_opponent_shares(self) -> None:
        if self.past_opponents + self.random_opponents > 1:
            raise SettingError(
                "algorithm.past_opponents",
                f"algorithm.past_opponents={self.past_opponents} and algorithm.random_opponents="
                f"{self.random_opponents} add up to more than 1; lower one",
            )


class SelfPlay(Objective):
    """The objective in a turn-based game: to beat `Opponents`.

    Args:
        settings: The algorithm's.
        games: How many an evaluation has.
    """

    def __init__(self, settings: SelfPlaySettings, games: int) -> None:
        super().__init__()
        self.entropy_weight = settings.game_entropy_weight
        self._settings, self._games = settings, games

    def start(self, collector: Collector, local: LocalState, captures: Captures) -> None:
        assert isinstance(collector.envs, Games)
        self._opponents = Opponents(collector.policy, self._settings, local, captures)
        collector.envs.opponent = self._opponents

    def before_rollout(self) -> None:
        self._opponents.renew()

    def is_better(self, new: Scores, best: Scores, history: Sequence[Scores]) -> bool:
        """Whether no evaluation of `history` has a clearly higher return than `new`.

        Self-play goes on improving after a fixed opponent has stopped showing it, so the highest
        score over a few games is more often a lucky policy's than the strongest one's.
        """
        top = max([*history, new], key=lambda scores: scores["eval/return_mean"])
        gap = top["eval/return_mean"] - new["eval/return_mean"]
        error = math.hypot(top["eval/return_std"], new["eval/return_std"]) / math.sqrt(self._games)
        return gap <= _STANDARD_ERRORS * error


class Opponents:
    """The opponent in training: in each game, random moves, an earlier policy or the current one.

    Args:
        policy: The one that learns.
        settings: The algorithm's.
        local: Where the pool and the opponents' hidden states are saved.
        captures: Puts the opponents on the fast path.
    """

    def __init__(
        self, policy: Policy, settings: SelfPlaySettings, local: LocalState, captures: Captures
    ) -> None:
        self._policy, self._past = policy, frozen_copy(policy)
        self._pool = Pool(settings.opponent_pool_size, local)
        self._draws = local.generator("self_play/draws")
        self._thresholds = np.cumsum([settings.random_opponents, settings.past_opponents]) * 2**31
        uniform = random_policy(policy.observations.space, policy.actions.space).to(policy.device)
        self._opponents = []
        for name, own in {"random": uniform, "past": self._past, "current": policy}.items():
            generator, act = local.generator("self_play/moves"), captures.new(Policy.act, False)
            opponent = PolicyOpponent(own, generator, act)
            self._opponents.append(local.keep(f"self_play/{name}", opponent))

    def renew(self) -> None:
        """Offer the current policy to the pool, and draw the earlier one for this rollout."""
        self._pool.offer(self._policy)
        weights = self._pool.weights
        self._past.load_state_dict(weights[_draw_below(len(weights), self._draws)])

    def __call__(self, turn: Turn) -> np.ndarray:
        kinds = np.searchsorted(self._thresholds, turn.game_ids, side="right")
        actions = np.zeros((len(kinds), self._policy.actions.size), np.float32)
        for kind, opponent in enumerate(self._opponents):
            is_due = turn.is_due & (kinds == kind)
            if is_due.any():
                actions[is_due] = opponent(turn._replace(is_due=is_due))[is_due]
        return actions


class Pool:
    """A uniform sample of the policies that were offered, by reservoir sampling.

    It is the same on all ranks, so only the first saves it.
    """

    def __init__(self, size: int, local: LocalState) -> None:
        self.weights: list[dict[str, Tensor]] = []
        self._size, self._offers = size, 0
        self._generator = local.generator(_POOL, same_on_all_ranks=True)
        saved = local.saved(_POOL)
        if saved:
            self.load_state_dict(saved)
        if local.ranks.index == 0:
            local.keep(_POOL, self)

    def offer(self, policy: Policy) -> None:
        """Keep a copy of the weights, with the same chance as each earlier offer."""
        self._offers += 1
        place = len(self.weights)
        if place == self._size:
            place = _draw_below(self._offers, self._generator)
        if place < self._size:
            self.weights[place : place + 1] = [_copy_to_cpu(policy.state_dict())]

    def state_dict(self) -> dict[str, Any]:
        return {"offers": self._offers, "weights": list(self.weights)}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._offers = saved["offers"]
        self.weights = [_copy_to_cpu(weights) for weights in saved["weights"][: self._size]]


def _draw_below(count: int, generator: torch.Generator) -> int:
    return int(torch.randint(count, (), generator=generator, device=generator.device))


def _copy_to_cpu(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: x.to("cpu", copy=True) for name, x in weights.items()}
