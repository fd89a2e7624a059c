"""Resolving `auto` normalisation, from a few steps of random play before training."""

import logging
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from lightning_rl.core.streams import seeded_globals
from lightning_rl.data.agents import by_agent
from lightning_rl.data.collector import Collector
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.observations import ObservationCodec, Part
from lightning_rl.envs.vectorize import make_evaluation_envs
from lightning_rl.errors import InputError, RunError, SettingError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.encoders import takes_dict
from lightning_rl.nn.uniform import UniformPolicy
from lightning_rl.plugins import Plugin

logger = logging.getLogger(__name__)

_ENVS, _STEPS_AT_ONCE = 4, 8
_STEPS_TO_DECIDE, _STEPS_TO_MEASURE = 32, 256  # the most, of each env
_FEWEST_STEPS, _ENOUGH_EPISODES = 16, 2  # of each env, on average
_LARGEST_MISSED_REWARD, _LARGEST_MISSED_RETURN = 30, 1000
_SEED = 0  # not the run's, so that all the seeds of a config decide alike


@dataclass(frozen=True)
class Normalization:
    """How a run normalises. Values are learned as `(value - baseline) / spread`."""

    observations: bool | Literal["vectors"] = False
    rewards: bool = False
    baseline: float = 0.0
    spread: float = 1.0
    saw_nonzero_reward: bool = field(default=True, compare=False)  # in the sampled steps


class Sample(Protocol):
    """The steps from which `auto` is decided."""

    def take(self, name: str, steps: int) -> Tensor:
        """A field of a rollout, `[step, ...]`; about `steps` of each env are enough."""

    def close(self) -> None:
        """Release any envs."""


class AutoNormalization:
    """Resolves `auto` in `normalize_observations`, `encoder` and `normalize_rewards`.

    Args:
        network: The `network` section, as it was given.
        settings: The algorithm's settings, as they were given.
        measures_rewards_when: See `Algorithm`.
    """

    def __init__(
        self, network: NetworkConfig, settings: Any, measures_rewards_when: tuple[object, ...]
    ) -> None:
        self._network, self._settings = network, settings
        self._has_reward_setting = bool(measures_rewards_when)
        self._rewards = self._has_reward_setting and settings.normalize_rewards
        self._measures_rewards = self._rewards in measures_rewards_when
        self._has_warned = False

    def resolve(
        self, interface: EnvInterface, sample: Sample
    ) -> tuple[NetworkConfig, Normalization, dict[str, Tensor]]:
        """The resolved section and normalisation, and observations to start the statistics from."""
        network = self._network
        parts = ObservationCodec(interface.observation_space).parts
        if network.encoder == "auto" and any(part.is_frame_stack for part in parts):
            network = replace(network, encoder="cnn")  # a policy's own `auto` flattens them
        with closing(sample):
            observations, seen = decide_observations(network, interface, sample)
            found = Normalization(observations, rewards=self._rewards is True)
            if self._measures_rewards:
                found = decide_rewards(found, self._settings, sample)
        if interface.team and len(interface.team.groups) > 1:
            found = replace(found, baseline=0.0)  # each group's rewards may have their own units
        return replace(network, normalize_observations=observations), found, seen

    def restored(
        self,
        network: NetworkConfig,
        own: Normalization,
        section: Mapping[str, Any],
        is_new_run: bool,
    ) -> tuple[NetworkConfig, Normalization]:
        """This run's `network` and `own` normalisation, with each `auto` as a checkpoint has it."""
        given, saved = self._network, Normalization(**section["normalization"])
        if given.normalize_observations != "auto" or given.input_range:
            saved = replace(saved, observations=own.observations)
        is_chosen = self._rewards != "auto" or (is_new_run and has_chosen_units(self._settings))
        # Behaviour cloning learns no values, so it has no reward units to pass on.
        has_no_units = is_new_run and "normalize_rewards" not in section["config"]["algorithm"]
        if has_no_units or (is_chosen and saved.rewards != own.rewards):
            saved = replace(own, observations=saved.observations)
        if given.encoder == section["policy"]["network"]["encoder"] == "auto":
            network = replace(network, encoder="auto")
        return replace(network, normalize_observations=saved.observations), saved

    def unresolved(self, network: NetworkConfig, settings: Any) -> tuple[NetworkConfig, Any]:
        """`network` and `settings`, with each `auto` back in its place."""
        keys = {x: getattr(self._network, x) for x in ("normalize_observations", "encoder")}
        rewards = {"normalize_rewards": self._rewards} if self._has_reward_setting else {}
        return replace(network, **keys), replace(settings, **rewards)

    def tags(self, found: Normalization, interface: EnvInterface) -> list[tuple[str, str]]:
        """The run's tags that say what was decided."""
        decided = {"network.normalize_observations": found.observations}
        if self._has_reward_setting:
            decided["algorithm.normalize_rewards"] = found.rewards
        if interface.is_batched:
            decided["env.is_vector"] = True
        return [(f"decided.{key}", str(value).lower()) for key, value in decided.items()]

    def check_rewards(self, statistics: dict[str, float], found: Normalization) -> None:
        """Warn once if rewards were left unscaled, and training meets far larger ones."""
        if self._has_warned or not (statistics and self._measures_rewards):
            return
        if not (has_chosen_units(self._settings) or (found.rewards and found.saw_nonzero_reward)):
            self._has_warned = warn_of_missed_rewards(statistics, found)


class RandomPlay:
    """Steps under uniformly random actions, on envs of its own, taken only when asked for."""

    def __init__(self, env: EnvConfig, interface: EnvInterface) -> None:
        self._env, self._interface = env, interface
        self._rollouts: list[Rollout] = []
        self._source = self._play()

    def close(self) -> None:
        self._source.close()

    def _play(self) -> Generator[Rollout, None, None]:
        interface = self._interface
        policy = UniformPolicy(interface.observation_space, interface.action_space, NetworkConfig())
        options: Any = {"name": interface.name, "generator": torch.Generator().manual_seed(_SEED)}
        try:
            with seeded_globals(_SEED), ExitStack() as stack:
                envs: Any = make_evaluation_envs(self._env, interface, _ENVS, None, _SEED, True)
                stack.callback(
                    envs.release_without_closing if interface.is_single_instance else envs.close
                )
                indices = range(envs.num_envs)
                collector = Collector(envs, policy, seed=_SEED, indices=indices, **options)
                while True:
                    yield collector.collect(_STEPS_AT_ONCE)
        except SettingError:
            raise
        except (InputError, RunError) as error:  # training reports it, with its env and step
            logger.debug("random play ended early: %r", error)
        except (Exception, SystemExit) as error:  # it may be rare, and training may never meet it
            logger.warning("%s raised %r under random actions", interface.name, error)

    def take(self, name: str, steps: int) -> Tensor:
        """A field of all steps so far, after playing on to `steps` unless enough has been seen."""
        while len(self._rollouts) * _STEPS_AT_ONCE < steps and not self._has_seen_enough():
            rollout = next(self._source, None)
            if rollout is None:
                break
            self._rollouts.append(rollout)
        team = self._interface.team if name in ("reward", "terminated") else None
        rollouts = (by_agent(one, team) for one in self._rollouts)
        rows = [one.flatten(getattr(one, name)) for one in rollouts]
        return torch.cat(rows).double() if rows else torch.zeros(0)

    def _has_seen_enough(self) -> bool:
        rollouts = self._rollouts
        if len(rollouts) * _STEPS_AT_ONCE < _FEWEST_STEPS:
            return False
        episodes = sum(float(one.done.sum(0).double().mean()) for one in rollouts)
        return episodes >= _ENOUGH_EPISODES and any(one.reward.any() for one in rollouts)


def decide_observations(
    network: NetworkConfig, interface: EnvInterface, play: Sample
) -> tuple[bool | Literal["vectors"], dict[str, Tensor]]:
    """The setting, and if `auto` turned it on, flat rows by field to start the statistics from."""
    if network.normalize_observations != "auto":
        return network.normalize_observations, {}
    shown = {
        "observation": interface.observation_space,
        "critic_observation": interface.critic_space,
    }
    codecs = {name: ObservationCodec(space) for name, space in shown.items() if space is not None}
    parts = [part for part, _ in _by_part(interface, codecs, {})]
    if network.input_range or not any(part.has_units for part in parts):
        return False, {}
    rows = {x: play.take(x, _STEPS_TO_DECIDE).reshape(-1, codecs[x].size) for x in codecs}
    raw = [part for part, seen in _by_part(interface, codecs, rows) if _is_raw(part, seen)]
    if not raw:
        return False, {}
    if isinstance(network.encoder, Plugin) and not takes_dict(network):  # it may count on raw units
        logger.warning(
            "%s of %s is far from unit scale, and network.encoder gets it as it is; set "
            "network.normalize_observations to true, or to false if the encoder scales it",
            raw[0].name,
            interface.name,
        )
        return False, {}
    return all(part.has_units for part in parts) or "vectors", rows


def _by_part(
    interface: EnvInterface, codecs: dict[str, ObservationCodec], rows: dict[str, Tensor]
) -> Iterator[tuple[Part, Tensor]]:
    """Each part that a network reads, and its columns of whatever `rows` there are of its field."""
    for name, codec in codecs.items():
        seen = rows.get(name, torch.zeros(0, codec.size))
        if interface.team and name == "observation":
            yield from interface.team.observed_parts(seen)
        else:
            yield from ((part, seen[:, part.columns]) for part in codec.parts)


def _is_raw(part: Part, rows: Tensor) -> bool:
    """Whether any component is large, far off centre or nearly still, or all of them are small."""
    if not (part.has_units and len(rows)):
        return False
    if part.is_image:
        rows = rows.reshape(-1, 1)
    spread, size, offset = rows.std(0, correction=0), rows.square().mean(0).sqrt(), rows.mean(0)
    moving = spread[spread > 0]
    is_small = len(moving) > 0 and (moving.min() < 0.01 or moving.max() < 0.1)
    is_shifted = offset.abs() > (2 * spread).clamp(min=3)
    return bool(is_small or (size > 10).any() or is_shifted.any())


def decide_rewards(found: Normalization, settings: Any, play: Sample) -> Normalization:
    """`found`, with the baseline and spread of the rewards unless `auto` leaves them alone."""
    is_relabelled = getattr(settings, "her", False)  # then they vary more than random play shows
    if settings.normalize_rewards == "auto":
        if has_chosen_units(settings):
            return found
        reward = play.take("reward", _STEPS_TO_DECIDE)
        reward = reward if reward.any() else play.take("reward", _STEPS_TO_MEASURE)
        if not _are_raw(reward, may_be_offset=not is_relabelled):
            return replace(found, saw_nonzero_reward=bool(reward.any()))
    reward, terminated = (play.take(x, _STEPS_TO_MEASURE) for x in ("reward", "terminated"))
    if settings.reward_clip:
        reward = reward.clamp(-settings.reward_clip, settings.reward_clip)
    if not reward.any():
        return replace(found, rewards=True, saw_nonzero_reward=False)
    if is_relabelled:
        return replace(found, rewards=True, spread=float(_nonzero_rms(reward)))
    # The one value for all states at which TD errors average zero, and the size of those errors.
    lost = 1 - settings.gamma * (1 - terminated)
    baseline = float(reward.mean() / lost.mean()) if lost.any() else 0.0
    spread, size = (float(x.square().mean().sqrt()) for x in (reward - baseline * lost, reward))
    spread = spread if spread > 1e-6 * size else size  # or all that varies is rounding
    return replace(found, rewards=True, baseline=baseline, spread=spread)


def has_chosen_units(settings: Any) -> bool:
    """Whether the user has scaled or clipped the rewards, which `auto` then leaves alone."""
    return settings.reward_scale != 1 or settings.reward_clip is not None


def warn_of_missed_rewards(statistics: dict[str, float], found: Normalization) -> bool:
    """Warn if training earns far more than random play did; True if it has warned."""
    total = abs(statistics["return"])
    per_step = total / statistics["length"]
    if per_step >= _LARGEST_MISSED_REWARD:
        size, span = per_step, "a step"
    elif (
        total >= _LARGEST_MISSED_RETURN and not found.saw_nonzero_reward
    ):  # it may all come in one step
        size, span = total, "an episode"
    else:
        return False
    logger.warning(
        "rewards now average %.3g %s, though random play found none so large; if learning "
        "stalls, set algorithm.reward_scale=%.0e",
        *(size, span, 1 / size),
    )
    return True


def _nonzero_rms(reward: Tensor) -> Tensor:
    return reward[reward != 0].square().mean().sqrt()


def _are_raw(reward: Tensor, may_be_offset: bool) -> bool:
    """Whether the nonzero rewards are large or small, or differ by little beside their mean."""
    if not reward.any():
        return False
    is_offset = may_be_offset and 0 < reward.std(correction=0) < 0.1 * reward.mean().abs()
    return bool(is_offset or not 0.1 <= _nonzero_rms(reward) <= 3)
