"""Scoring a policy on episodes of its own."""

import copy
import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from scipy.special import stdtrit

from lightning_rl.core.opponents import RANDOM, fixed_opponent
from lightning_rl.core.streams import seeded_globals
from lightning_rl.data.collector import Collector, Transition
from lightning_rl.data.episodes import Episode
from lightning_rl.envs.adapters.games import Games
from lightning_rl.envs.atari import NoopStarts
from lightning_rl.envs.batched import BatchedEnv
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface, inspect_env, match_agent_spaces
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.vectorize import make_evaluation_envs
from lightning_rl.errors import InputError, SettingError
from lightning_rl.nn.policy import Policy
from lightning_rl.plugins import Plugin
from lightning_rl.schema import NonNegative, NonNegativeInt, PositiveInt, to_plain
from lightning_rl.schema.convert import ARGUMENTS

logger = logging.getLogger(__name__)

_ENDLESS_AFTER = 100_000  # steps, after which an episode is taken never to end
_LIMIT_OF_ENDLESS_ENVS = 10_000
_SIGNIFICANCE = 0.025
_ALSO_IN_ENV = ("max_episode_steps", "observation_noise")


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """The `eval` section of a config."""

    every_steps: PositiveInt = 10_000
    """Environment steps between evaluations."""
    episodes: NonNegativeInt = 20
    """Episodes in each evaluation. `0` turns evaluation off."""
    num_envs: PositiveInt = 20
    """The most episodes played at once on each device."""
    greedy: bool | Literal["auto"] = "auto"
    """`true` takes the policy's best action, and `false` samples. `auto` is greedy unless a
    stochastic policy [does clearly better sampled](evaluation.md#greedy-or-sampled)."""
    max_episode_steps: PositiveInt | None = None
    """A time limit for evaluation. `null` is training's (on Atari, 108,000 frames). An env
    that [never ends](evaluation.md#long-episodes) is cut at 10,000 steps."""
    observation_noise: NonNegative | None = None
    """Noise for evaluation. `null` is `env.observation_noise`."""
    env: dict[str, Any] = field(default_factory=dict, metadata=ARGUMENTS)
    """Any keys of `env`, laid over training's: a [held-out
    environment](evaluation.md#a-held-out-environment)."""
    seed: NonNegativeInt | None = None
    """Gives every run [the same episodes](evaluation.md#common-episodes). `null` gives each `seed`
    its own."""
    opponent: str | Plugin = RANDOM
    """Who takes the other seats of a [turn-based game](games.md#scoring): `random`, the agent in a
    `.ckpt` file, or a plug-in."""

    def __post_init__(self) -> None:
        for key in _ALSO_IN_ENV:
            if key in self.env and getattr(self, key) is not None:
                raise SettingError(f"eval.{key}", f"set eval.{key} or eval.env.{key}, not both")
        if "num_envs" in self.env:
            raise SettingError("eval.env.num_envs", "set eval.num_envs, not eval.env.num_envs")

    def is_greedy(self, policy: Policy) -> bool:
        """Whether `policy` is played without sampling."""
        return policy.is_greedy_by_default if self.greedy == "auto" else self.greedy

    def mode_metrics(self, policy: Policy) -> dict[str, float]:
        """`greedy`, as 1 or 0, if it was left to `auto` and there was a choice."""
        has_choice = self.greedy == "auto" and policy.is_stochastic
        return {"greedy": float(self.is_greedy(policy))} if has_choice else {}

    def episode_seed(self, run_seed: int, *labels: str | int) -> int:
        """The seed of the episodes played for one purpose."""
        return derive_seed(run_seed if self.seed is None else self.seed, *labels)

    def env_config(self, training: EnvConfig) -> EnvConfig:
        """The training env, with whatever evaluation sets for itself."""
        own = {key: getattr(self, key) for key in _ALSO_IN_ENV}
        if self.env:
            if self.env.get("id", training.id) != training.id:  # they were meant for another env
                training = dataclasses.replace(training, kwargs={}, schedule={})
            arguments = self.env.get("kwargs")
            if isinstance(arguments, dict):
                training = training.unscheduled(arguments)
            training = training.overlaid(self.env, "eval.env")
        return dataclasses.replace(training, **{k: v for k, v in own.items() if v is not None})


def evaluation_interface(env: EnvConfig, trained: EnvInterface, config: EvalConfig) -> EnvInterface:
    """That of the env which evaluation plays, refused unless one agent can act in both."""
    if not config.env:
        return trained
    if trained.is_single_instance:
        raise SettingError(
            "eval.env",
            f"eval.env needs a second instance of {env.name}, which allows one; give the same "
            "keys to `evaluate` after training",
        )
    own = config.env_config(env)
    try:
        interface = inspect_env(own)
        check_arguments_outlast_schedule(env, own)
        if trained.reward_shape not in ((), interface.reward_shape):
            raise InputError(
                f"its reward must have the {trained.reward_shape[0]} objectives of training's; "
                "list them in eval.env.reward, with `cost` last under a cost limit"
            )
        return match_agent_spaces(interface, trained.observation_space, trained.action_space)
    except InputError as error:
        raise SettingError("eval.env", f"eval.env: {error}") from None


def check_arguments_outlast_schedule(old: EnvConfig, new: EnvConfig) -> None:
    """Refuse `new` arguments that set an attribute, which the `old` schedule would set back."""
    names = [name for name, points in new.schedule.items() if old.schedule.get(name) == points]
    if not names or to_plain(old.kwargs) == to_plain(new.kwargs):
        return
    interface = inspect_env(new)

    def as_built(config: EnvConfig) -> list[Any]:
        with seeded_globals(0):
            envs = make_evaluation_envs(config.unscheduled(names), interface, 1, None, 0)
        with closing(envs):
            return [envs.call(name, (), {})[0] for name in names]

    before = as_built(dataclasses.replace(new, kwargs=old.kwargs))
    for name, was, value in zip(names, before, as_built(new), strict=True):
        if not np.array_equal(was, value):
            raise InputError(
                f"these kwargs make '{name}' {value}, and env.schedule would overwrite that; add "
                f"schedule.{name}=[] beside them"
            )


class Evaluator:
    """Plays numbered episodes on envs, and with random streams, that training never touches."""

    def __init__(self, env: EnvConfig, interface: EnvInterface, config: EvalConfig) -> None:
        self.env = config.env_config(env)
        if interface.needs_noop_starts:
            wrappers = [Plugin.from_shorthand(NoopStarts), *self.env.wrappers]
            self.env = dataclasses.replace(self.env, wrappers=wrappers)
        self.interface = interface
        self._config = config
        self._limit = self.env.max_episode_steps or interface.time_limit
        self._is_endless: bool | None = None  # not known until an episode has gone on for long
        self._has_warned = False
        # A run that never had two copies open may be on a simulator that allows only one.
        self._width = 1 if env.num_envs == 1 and not config.episodes else config.num_envs

    def play(
        self,
        policy: Policy,
        seed: int,
        numbers: Sequence[int],
        watch: Callable[[Transition], None] = lambda transition: None,
        *,
        greedy: bool | None = None,
    ) -> list[Episode]:
        """One episode for each of `numbers`, whose start depends only on it and on `seed`.

        A vector env takes one seed, so there it also depends on the episodes played beside it.
        By default, `greedy` follows `eval.greedy`.
        """
        if not numbers:
            return []
        width = min(len(numbers), self._width)
        generator = None
        greedy = self._config.is_greedy(policy) if greedy is None else greedy
        if not greedy:
            generator = torch.Generator(policy.device).manual_seed(
                derive_seed(seed, "act", numbers[0])
            )
        never_ends = partial(self._never_ends, policy, seed, greedy)
        episodes: list[Episode] = []
        with seeded_globals(derive_seed(seed, "globals", numbers[0])):
            envs = self._open(width, policy.device, derive_seed(seed, "building", numbers[0]))
            width = envs.num_envs
            with closing(envs):
                for first in range(0, len(numbers), width):
                    wave = list(numbers[first : first + width])
                    padded = wave + wave[:1] * (width - len(wave))
                    collector = Collector(
                        envs,
                        policy,
                        seed=seed,
                        indices=padded,
                        name=self.env.name,
                        generator=generator,
                    )
                    steps = self._allowed_steps(wave, collector, never_ends)
                    for transition in collector.play_episodes(steps, len(wave)):
                        watch(transition)
                    envs.run_deferred_checks()
                    episodes += collector.take_episodes()
        return sorted(episodes, key=lambda episode: episode.env)

    def _open(self, width: int, device: torch.device, seed: int) -> BatchedEnv:
        return make_evaluation_envs(self.env, self.interface, width, device, seed)

    def _allowed_steps(
        self, wave: list[int], collector: Collector, never_ends: Callable[[int], bool]
    ) -> Iterator[int]:
        """Count the steps of a wave of episodes, until those that are left are to be cut."""
        limit = self._limit or _LIMIT_OF_ENDLESS_ENVS
        yield from range(limit)
        if self._limit:
            return
        if self._is_endless is None:
            longest = wave[int(collector.episode_lengths[: len(wave)].argmax())]
            self._is_endless = never_ends(longest)
        if not self._is_endless:
            yield from range(limit, _ENDLESS_AFTER)
            limit = _ENDLESS_AFTER
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "%s has no time limit, so evaluation cut an episode at %d steps; "
                "eval.max_episode_steps sets another",
                self.env.name,
                limit,
            )

    def _never_ends(self, policy: Policy, seed: int, greedy: bool, number: int) -> bool:
        """Play one long episode alone, which costs far less than playing them all to the end."""
        if self._width == 1 or self.interface.is_single_instance:  # no second copy may be opened
            return False
        patient = copy.copy(self)
        patient._limit = _ENDLESS_AFTER
        return patient.play(policy, seed, [number], greedy=greedy)[0].length == _ENDLESS_AFTER


class GameEvaluator(Evaluator):
    """Plays a turn-based game against `eval.opponent`, from each seat in turn."""

    def __init__(self, env: EnvConfig, interface: EnvInterface, config: EvalConfig) -> None:
        super().__init__(env, interface, config)
        # `Games` cuts a long game itself, so that it has an outcome. Padding may add a step.
        moves = self._limit or _LIMIT_OF_ENDLESS_ENVS
        self.env, self._limit = dataclasses.replace(self.env, max_episode_steps=moves), moves + 1
        self._make_opponent = fixed_opponent(config.opponent, interface)

    def _open(self, width: int, device: torch.device, seed: int) -> BatchedEnv:
        games = Games(self.env, self.interface, width)
        games.opponent = self._make_opponent(derive_seed(seed, "opponent"))
        return games


def make_evaluator(env: EnvConfig, interface: EnvInterface, config: EvalConfig) -> Evaluator:
    """Make the evaluator for an env with this `interface`."""
    if config.opponent != RANDOM and not interface.is_turn_based:
        raise SettingError(
            "eval.opponent",
            f"eval.opponent is for turn-based PettingZoo envs, and {interface.name} is not one",
        )
    return (GameEvaluator if interface.is_turn_based else Evaluator)(env, interface, config)


def play_in_best_mode(
    policy: Policy,
    config: EvalConfig,
    play: Callable[[bool], Sequence[Episode]],
    violation: Callable[[Sequence[Episode]], float] = lambda episodes: 0.0,
) -> Sequence[Episode]:
    """Call `play(greedy)`, and make that mode the default of a stochastic `policy`.

    `greedy: auto` tries both. The mode with the smaller `violation` of a constraint wins. If they
    tie, the return decides.

    Returns:
        The episodes of the mode that was chosen.
    """
    if not policy.is_stochastic:
        return play(config.is_greedy(policy))
    if config.greedy != "auto":
        policy.acts_greedily = config.greedy
        return play(config.greedy)
    greedy, sampled = play(True), play(False)
    greedy_returns, sampled_returns = [x.total for x in greedy], [x.total for x in sampled]
    policy.acts_greedily = not is_worth_sampling(greedy_returns, sampled_returns)
    if violation(greedy) != violation(sampled):
        policy.acts_greedily = violation(greedy) < violation(sampled)
    return greedy if policy.acts_greedily else sampled


def is_worth_sampling(greedy: Sequence[float], sampled: Sequence[float]) -> bool:
    """Whether the `sampled` returns beat the `greedy` ones of the same episodes.

    The gain must pass a one-sided t-test, and add up to more than one episode's return. A smaller
    one would be undone by a single failure, too rare to show in so few episodes.
    """
    gains, count = np.subtract(sampled, greedy), len(greedy)
    if count < 2 or gains.sum() <= abs(np.mean(greedy)):
        return False
    error = gains.std(ddof=1) / np.sqrt(count)
    return bool(gains.mean() > stdtrit(count - 1, 1 - _SIGNIFICANCE) * error)
