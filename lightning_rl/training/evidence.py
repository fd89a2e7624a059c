"""What a finished run's curves show: how far its return moved, and what its values could be."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.rewards import RewardSettings, transform_rewards
from lightning_rl.envs.config import NO_ENV
from lightning_rl.envs.factory import find_env

_SUCCESS_RATE = 0.9  # at which a task counts as solved
_COLLAPSED_SHARE = 0.02  # of a uniform choice's entropy
_COLLAPSED_SIGMA = 0.02  # of a Gaussian over actions in [-1, 1]


@dataclass(frozen=True)
class Series:
    """A metric's values, each with the share of the run that had passed."""

    at: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def between(self, start: float, end: float) -> np.ndarray:
        """The values after the share `start` of the run, up to `end`."""
        return self.values[(self.at > start) & (self.at <= end)]

    @property
    def opening(self) -> np.ndarray:
        """The values of the first tenth of the run, or else the first one."""
        return self.values[: max(len(self.between(0, 0.1)), 1)]

    @property
    def ending(self) -> np.ndarray:
        """The values of the last quarter of the run, or else the last one."""
        return self.values[-max(len(self.between(0.75, 1)), 1) :]

    @property
    def is_constant(self) -> bool:
        return bool(np.allclose(self.values, self.values[:1], rtol=1e-9, atol=0))

    @property
    def noise(self) -> float:
        """The standard deviation of a value about the trend, from successive differences.

        The first is left out, since a quick learner has its whole rise there.
        """
        return float(np.sqrt(np.mean(np.diff(self.values[1:]) ** 2) / 2))

    def is_above(self, later: np.ndarray, earlier: np.ndarray, errors: float) -> bool:
        """Whether the mean of `later` is above that of `earlier` by this many standard errors."""
        error = self.noise * math.sqrt(1 / len(later) + 1 / len(earlier))
        return bool(later.mean() - earlier.mean() > errors * error)


class Evidence:
    """The facts about a run that the diagnosis needs. Reading them involves no other rank.

    Attributes:
        algorithm: The trained algorithm.
        steps: How many steps its curves cover.
        reward_range: The lowest and highest reward in training, or nothing if they are not known.
        returns: The return of training episodes. It is empty where it does not measure the policy:
            in self-play, and where an expert plays some of them.
        scores: The mean return of each evaluation.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm, self._curves = algorithm, algorithm.run_state.curves
        self.steps = algorithm.env_steps - self._curves.first_step
        self.reward_range = self._curves.reward_range
        self.returns, self.scores = self.series("train/return"), self.series("eval/return_mean")
        if algorithm.interface.is_turn_based or "imitation/share" in algorithm.latest:
            self.returns = Series(np.empty(0), np.empty(0))

    def series(self, metric: str) -> Series:
        """A metric's curve, which is empty if the algorithm does not log it."""
        steps, values, _ = np.array(self._curves.points.get(metric, []), float).reshape(-1, 3).T
        return Series((steps - self._curves.first_step) / max(self.steps, 1), values)

    @property
    def is_whole(self) -> bool:
        """Whether the curves start where the run did."""
        return not self._curves.first_step

    @property
    def return_should_rise(self) -> bool:
        """Whether learning must show as a training return above the first one.

        It need not from trained weights, under a curriculum, where it is traded against another
        objective or a cost, or where it is the mean over sides that compete.
        """
        run, team = self.algorithm, self.algorithm.interface.team
        has_sides = team and (len(team.groups) > 1 or not self.returns.values.any())
        is_excused = (
            run.is_pretrained or run.env.schedule or run.interface.reward_shape or has_sides
        )
        return self.is_whole and len(self.returns) > 1 and not is_excused

    @property
    def began_at_random(self) -> bool:
        """Whether the first return is a random policy's, and so not one that was right by luck."""
        first_step = self.returns.at[0] * self.steps
        has_noise = (
            len(self.series("policy/entropy")) or self.series("schedule/epsilon").values.any()
        )
        return bool(
            has_noise or getattr(self.algorithm.settings, "learning_starts", 0) >= first_step
        )

    @property
    def default_lr(self) -> float | None:
        """The algorithm's default learning rate, if it has that setting."""
        run = self.algorithm
        return getattr(type(run.settings), "lr", None) or getattr(run, "default_lr", None)

    @cached_property
    def target(self) -> float | None:
        """The env's registered `reward_threshold`, unless the run has altered the env."""
        for env in (envs := self.algorithm.env_configs):
            is_bundled = env.name.startswith("lightning_rl/")  # its threshold holds at any size
            has_arguments = env.kwargs and not is_bundled
            is_altered = has_arguments or env.wrappers or env.reward or env.max_episode_steps
            if is_altered or env.schedule or env.id != envs[0].id or env.id == NO_ENV:
                return None
        source = find_env(envs[0])
        return source.reward_threshold if isinstance(source, EnvSpec) else None

    @property
    def final_return(self) -> float:
        """The better of the last evaluation and the last quarter's training return."""
        ending = [self.returns.ending.mean()] if len(self.returns) else []
        return float(max([*ending, *self.scores.values[-1:]], default=-math.inf))

    @property
    def is_solved(self) -> bool:
        """Whether the run ends at the env's own threshold, or nearly always reports success."""
        rates = (self.algorithm.latest.get(f"eval/{x}", 0) for x in ("success", "is_success"))
        has_reached = self.target is not None and self.final_return >= self.target
        return has_reached or max(rates) >= _SUCCESS_RATE

    @property
    def progress(self) -> float | None:
        """How far the return has come from its first value towards `target`, as a share."""
        if self.target is None or not self.return_should_rise:
            return None
        start = self.returns.opening.mean()
        return (self.final_return - start) / (self.target - start) if self.target > start else None

    @property
    def episode_spread(self) -> float:
        """The standard deviation of an episode's return in the last two evaluations."""
        return float(np.sqrt(np.mean(self.series("eval/return_std").values[-2:] ** 2)))

    @property
    def collapsed_entropy(self) -> float:
        """The entropy, in nats, below which the policy has stopped exploring."""
        interface = self.algorithm.interface
        if interface.team:
            return min(_collapsed_entropy(x.actions.space) for x in interface.team.groups)
        return _collapsed_entropy(interface.action_space)

    @property
    def largest_value(self) -> float | None:
        """A bound on the size of any true value, in the units in which values are learned."""
        run, settings = self.algorithm, self.algorithm.settings
        if not self.reward_range or not isinstance(settings, RewardSettings):
            return None
        gamma, lengths = float(np.max(settings.gamma)), self.series("train/length").values
        if gamma == 1 and not len(lengths):
            return None
        horizon = 1 / (1 - gamma) if gamma < 1 else run.interface.time_limit or lengths.max()
        # The lowest and highest reward, at an ordinary step and at an episode's last.
        reward = torch.tensor(2 * self.reward_range, device=run.device)
        terminated = torch.tensor([False, False, True, True], device=run.device)
        running = getattr(run, "reward_normalizer", None)
        rescale = running and (lambda x: running.rescale(x[:, None]).abs().amax(1))
        reward = transform_rewards(settings, reward, terminated, running_scale=rescale)[:, None]
        if units := getattr(run, "normalization", None):  # a federation leaves it to its clients
            reward = units.convert_steps(reward, terminated)
        step, last = (float(x.abs().max()) for x in reward.split(2))
        # SAC's values include its entropy. Bonuses, priors and initial weights are of order one.
        temperature, entropy = (
            self.series(f"policy/{x}").values for x in ("temperature", "entropy")
        )
        step += np.abs(entropy).max(initial=0) * temperature.max(initial=0)
        return float(horizon * max(step, 1) + last)


def _collapsed_entropy(space: spaces.Space) -> float:
    match space:
        case spaces.Dict() | spaces.Tuple():
            parts = space.values() if isinstance(space, spaces.Dict) else space
            return sum(map(_collapsed_entropy, parts))
        case spaces.Discrete():
            return _COLLAPSED_SHARE * math.log(space.n)
        case spaces.MultiDiscrete():
            return _COLLAPSED_SHARE * float(np.log(space.nvec).sum())
        case spaces.MultiBinary():
            return _COLLAPSED_SHARE * spaces.flatdim(space) * math.log(2)
    return spaces.flatdim(space) * math.log(_COLLAPSED_SIGMA * math.sqrt(2 * math.pi * math.e))
