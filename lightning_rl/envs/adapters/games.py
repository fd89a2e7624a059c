"""Turn-based games as one player sees them, with an opponent in the other seats.

A step runs from the learner's turn to its next turn, or to the end of the game, and its reward is
all that the learner received in between. So collecting and learning need no case for a game.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_rl.envs.adapters.single import SingleEnvs
from lightning_rl.envs.batched import BatchedEnv, NotRestored, Observed, Step
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.team import ABSENT, AGE, REWARD, TERMINATED
from lightning_rl.errors import RunError

_MOST_MOVES_IN_A_ROW = 10_000  # by opponents, after which the learner is taken to wait for ever


class Turn(NamedTuple):
    """What an opponent is asked to move on.

    Attributes:
        observed: What each game shows the player who is to move.
        is_due: Booleans `[env]`, True where that player is the opponent.
        game_ids: For each game, a random 31-bit number that lasts as long as it does.
        envs: The games. Each one's `current_turn` gives what `observed` was encoded from.
    """

    observed: Observed
    is_due: np.ndarray
    game_ids: np.ndarray
    envs: BatchedEnv


Opponent = Callable[[Turn], np.ndarray]  # gives actions as a policy does; only the due ones count


class Games(BatchedEnv):
    """Copies of a `TurnBasedGame`, in each of which the learner takes one seat after another.

    If an opponent moves first, the game's first step is padding. It holds what the learner received
    before its first turn, and may end the game. The arguments are those of `SingleEnvs`.

    Attributes:
        opponent: Plays every other seat. It must be set before the first step.
    """

    can_idle = True
    opponent: Opponent

    def __init__(
        self,
        config: EnvConfig,
        interface: EnvInterface,
        num_envs: int,
        is_saved: bool = False,
        saved: dict[str, Any] | None = None,
    ) -> None:
        assert interface.team is not None
        self._envs = SingleEnvs(config, interface, num_envs, is_saved, saved)
        self._team, self._config, self.num_envs = interface.team, config, num_envs
        self._rows = np.arange(num_envs)
        self._run_step: int | None = None  # counted only for `env.schedule`

    def reset(self, seed: int, indices: Sequence[int]) -> Observed:
        self._seed, self._indices = seed, np.array(indices)
        self._observed = self._envs.reset(seed, indices)
        self._numbers = np.zeros(self.num_envs, np.int64)  # of each env's current game
        self._returns = np.zeros((self.num_envs, len(self._team.agents)))
        self._moves: list[list[np.ndarray]] = [[] for _ in self._rows]  # of all players, to replay
        self._seat_learner()
        return self._observed

    def _seat_learner(self) -> None:
        self._seats = (self._indices + self._numbers) % len(self._team.agents)
        games = zip(self._indices.tolist(), self._numbers.tolist(), strict=True)
        self._game_ids = np.array([derive_seed(self._seed, "game", *game) for game in games])

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        active = np.ones(self.num_envs, bool) if active is None else active
        valid = active & (self._learner(self._observed, AGE) != ABSENT)
        paid = self._returns[self._rows, self._seats]
        final, done, metrics = self._play_to_next_turn(actions, active, valid)
        limit = self._config.max_episode_steps
        is_cut = valid & (self._learner(final, AGE) >= (limit or np.inf))
        if is_cut.any():
            self._observed, done = self._envs.next_episodes(is_cut), done | is_cut
        if self._run_step is not None:
            self._run_step += self._config.num_envs

        reward = self._returns[self._rows, self._seats] - paid
        self._team.status(final.observation)[self._rows, REWARD, self._seats] = reward
        terminated = done & (self._learner(final, TERMINATED) != 0)
        truncated = done & ~terminated
        if not done.any():
            return Step(self._observed, final, reward, terminated, truncated, None, valid, {})
        metrics |= self._outcomes()
        self._numbers += done
        self._returns[done] = 0
        self._moves = [[] if ended else own for ended, own in zip(done, self._moves, strict=True)]
        self._seat_learner()
        return Step(self._observed, final, reward, terminated, truncated, done, valid, metrics)

    def _play_to_next_turn(
        self, actions: np.ndarray, active: np.ndarray, is_learners_turn: np.ndarray
    ) -> tuple[Observed, np.ndarray, dict[str, np.ndarray]]:
        """Return where each game stopped, whether that was its end, and the env's own metrics."""
        final = Observed._make(None if x is None else x.copy() for x in self._observed)
        done, moving = np.zeros(self.num_envs, bool), is_learners_turn
        metrics: dict[str, np.ndarray] = {}
        for _ in range(_MOST_MOVES_IN_A_ROW):
            if moving.any():
                step = self._move(actions, moving)
                for own, shown in zip(final, step.final, strict=True):
                    if own is not None and shown is not None:
                        own[moving] = shown[moving]
                done = done | step.terminated
                for name, values in step.metrics.items():  # NaN for the other games
                    metrics[name] = np.fmax(values, metrics[name]) if name in metrics else values
            moving = active & ~done & (self._learner(final, AGE) == ABSENT)
            if not moving.any():
                return final, done, metrics
            actions = self.opponent(Turn(self._observed, moving, self._game_ids, self._envs))
        raise RunError(
            f"{self._config.name} has gone on for {_MOST_MOVES_IN_A_ROW:,} moves without giving "
            f"{self._team.agents[self._seats[moving][0]]} a turn; make the env truncate its games"
        )

    def _move(self, actions: np.ndarray, moving: np.ndarray) -> Step:
        if self._run_step is not None:  # an opponent's move is not one of the run's steps
            self._envs.set_step(self._run_step)
        step = self._envs.step(actions, moving)
        self._observed = step.observed
        self._returns[moving] += self._team.status(step.final.observation)[moving, REWARD]
        for env in moving.nonzero()[0].tolist():
            self._moves[env].append(actions[env])
        return step

    def _learner(self, observed: Observed, row: int) -> np.ndarray:
        """A row of the status, at the learner's seat in each game."""
        return self._team.status(observed.observation)[self._rows, row, self._seats]

    def _outcomes(self) -> dict[str, np.ndarray]:
        """A game is lost if another player has a higher return, and drawn if all have the same."""
        margins = self._returns[self._rows, self._seats, None] - self._returns
        margins[abs(margins) <= 1e-6 * abs(self._returns).max(1, keepdims=True)] = 0  # rounding
        lost, drawn = (margins < 0).any(1), ~margins.any(1)
        shares = {"wins": 1.0 * ~(lost | drawn), "draws": 1.0 * drawn, "losses": 1.0 * lost}
        metrics: dict[str, Any] = dict(shares)
        for seat, player in enumerate(self._team.agents):
            suffix = re.sub(r"\W", "_", player, flags=re.ASCII)
            own = np.where(self._seats == seat, 1, np.nan)
            metrics |= {f"{name}_{suffix}": x * own for name, x in shares.items()}
        return metrics

    def set_step(self, env_steps: int) -> None:
        self._run_step = env_steps
        self._envs.set_step(env_steps)

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        return self._envs.call(name, args, kwargs)

    def set_attr(self, name: str, value: Any) -> None:
        self._envs.set_attr(name, value)

    def state_dict(self) -> dict[str, Any]:
        counts = list(map(len, self._moves))
        size = sum(len(group.agents) * group.actions.size for group in self._team.groups)
        actions = np.zeros((max(counts), self.num_envs, size), np.float32)
        for env, moves in enumerate(self._moves):
            if moves:  # `SingleEnvs` replays the last rows of each env
                actions[-len(moves) :, env] = moves
        return self._envs.state_dict() | {
            "actions": torch.from_numpy(actions),
            "moves": counts,
            "player_returns": self._returns.tolist(),
        }

    def restore_carried(self, states: Sequence[dict[str, Any]]) -> None:
        self._envs.restore_carried(states)

    def restore(self, saved: dict[str, Any]) -> Observed:
        """Replay all players' moves, since the opponents may have changed since they made them."""
        if "moves" not in saved:
            raise NotRestored("it was not saved as a turn-based game")
        counts, actions = saved["moves"], saved["actions"].numpy()
        self._observed = self._envs.restore(saved | {"lengths": counts, "returns": 0})
        self._seed, self._numbers = saved["seed"], np.array(saved["episode_numbers"])
        self._returns = np.array(saved["player_returns"])
        self._moves = [list(actions[len(actions) - n :, env]) for env, n in enumerate(counts)]
        self._seat_learner()
        return self._observed

    def close(self) -> None:
        self._envs.close()
