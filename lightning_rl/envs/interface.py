"""What an environment takes and gives, found by trying it before any work starts."""

import inspect
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from lightning_rl.envs import atari, env_checker
from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters.building import (
    BuiltEnv,
    NotAVectorEnv,
    build_vector_env,
    may_be_batched,
)
from lightning_rl.envs.adapters.pettingzoo import TurnBasedGame
from lightning_rl.envs.adapters.vector import VectorEnvs
from lightning_rl.envs.arrays import like, to_numpy
from lightning_rl.envs.attributes import attribute
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env, make_env
from lightning_rl.envs.goals.layout import InfoCodec
from lightning_rl.envs.masks import MASK_KEY, MaskInInfo, MaskSource
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.observed_space import actor_and_critic_spaces, padded_space
from lightning_rl.envs.placement import current_placement
from lightning_rl.envs.running_statistics import find_running_statistics
from lightning_rl.envs.spaces import AgentSpaces
from lightning_rl.envs.team import Team
from lightning_rl.envs.wrappers import noisy_space
from lightning_rl.errors import InputError, prefix_errors


@dataclass(frozen=True)
class EnvInterface:
    """What an algorithm needs to know of an env to build its networks and buffers.

    Attributes:
        name: What messages call the env.
        observation_space: That of one env; with observation groups, the actor's.
        action_space: That of one env.
        first_observation: An observation from a reset, encoded.
        reward_shape: `()`, or `(objectives,)` for a vector reward.
        has_action_mask: Whether the env gives masks, and they are to be obeyed.
        time_limit: The most steps in an episode, if that is known.
        refuses_late_mask: Whether it is an error for a mask to appear after the first reset.
        needs_noop_starts: Whether it is an Atari game whose episodes would all be the same.
        mask_source: Where a single env's mask was found, if not in `info["action_mask"]`.
        is_batched: Whether it is a vector env.
        is_on_gpu: Whether it returns tensors that are on a GPU.
        critic_space: The space of the observation that only a critic may see.
        first_critic_observation: Such an observation from a reset, encoded.
        has_reset_steps: Whether the step after an episode's end may only reset the env, or wait
            for a game's first turn.
        is_turn_based: Whether it is a game whose `team` of players move one at a time.
        is_single_instance: Whether a process can hold only one such vector env.
        ignores_time_limit: Whether it has no way to obey `env.max_episode_steps`.
        info_codec: Encodes the entries of a single env's `info` that rollouts keep.
        running_statistics: Describes its wrappers that normalise by running statistics, if any.
        goal_mismatch: With hindsight, describes rewards that relabelling cannot compute, if any.
    """

    name: str
    observation_space: gym.Space
    action_space: gym.Space
    first_observation: np.ndarray
    reward_shape: tuple[int, ...] = ()
    has_action_mask: bool = False
    time_limit: int | None = None
    refuses_late_mask: bool = False
    needs_noop_starts: bool = False
    mask_source: MaskSource | None = None
    is_batched: bool = False
    is_on_gpu: bool = False
    critic_space: gym.Space | None = None
    first_critic_observation: np.ndarray | None = None
    has_reset_steps: bool = False
    is_turn_based: bool = False
    is_single_instance: bool = False
    ignores_time_limit: bool = False
    info_codec: InfoCodec | None = None
    running_statistics: str | None = None
    goal_mismatch: str | None = None

    @cached_property
    def team(self) -> Team | None:
        """Its agents, if it is a multi-agent env."""
        return Team.of(self.observation_space, self.action_space)

    @property
    def rows_per_step(self) -> int:
        """A bound on a run's rows of rollouts, padding included, for each step that counts."""
        if self.is_turn_based and self.team:  # a game may end before most players have moved
            return 2 * len(self.team.agents)
        return 2 if self.has_reset_steps else 1


def inspect_env(config: EnvConfig, render_mode: str | None = None) -> EnvInterface:
    """Build and reset the env once, to learn its interface.

    Args:
        config: The `env` section.
        render_mode: For a vector env, since one that allows one instance is kept for later use.

    Returns:
        Its spaces, reward shape, time limit and conventions.

    Raises:
        InputError: If the env cannot be trained on.
    """
    if may_be_batched(config):
        count = current_placement().share(config.num_envs)
        try:
            built = build_vector_env(config, count, exact_size=True, render_mode=render_mode)
        except NotAVectorEnv:
            if config.vectorization == "native" or not _num_envs_is_optional(config):
                raise
        else:
            keep_open = False
            try:
                interface = _inspect_vector_env(built, config)
                keep_open = interface.is_single_instance
                return interface
            finally:
                built.release(keep_open)
    with closing(make_env(config)) as env, prefix_errors(config.name):
        return _inspect_single_env(env, config)


def inspect_state(config: EnvConfig) -> tuple[gym.Space | None, np.ndarray | None]:
    """Return the space of a PettingZoo env's `state()` and its first one, encoded, or Nones."""
    with closing(make_env(config)) as env:
        env.reset(seed=0)
        team: Any = env.unwrapped
        with prefix_errors(f"{config.name}: state()"):
            space = team.find_state_space()
            if space is None:
                return None, None
            space = padded_space(space, config)
            return space, team.critic_observation(ObservationCodec(space))


def match_agent_spaces(
    env: EnvInterface, observations: gym.Space, actions: gym.Space
) -> EnvInterface:
    """Return `env`, to be encoded as an agent of these spaces expects, or raise `InputError`."""
    given, expected = map(ObservationCodec, (env.observation_space, observations))
    is_same = given.layout == expected.layout and given.size == expected.size
    # A single env's parts are picked out by name and then padded, so its own order and padding do
    # not matter.
    have_same_parts = sorted(given.layout, key=repr) == sorted(expected.layout, key=repr)
    fits = is_same or (have_same_parts and not env.is_batched)
    if not (fits and ActionCodec.of(actions).matches(env.action_space)):
        raise InputError(
            f"the agent maps {observations} to {actions}, but {env.name} has "
            f"{env.observation_space} and {env.action_space}"
        )
    return env if is_same else replace(env, observation_space=observations)


def step_once(env: gym.Env, info: dict[str, Any]) -> tuple[Any, ...]:
    """Take the middle action of a `Box`, or the first action that the last `info` allows."""
    actions = ActionCodec.of(env.action_space)
    action = np.zeros(actions.size, dtype=np.int64)
    if actions.mask_size and MASK_KEY in info:
        action = actions.encode_mask(info[MASK_KEY]).argmax(1)
    return env.step(actions.decode(action[None])[0])


def _num_envs_is_optional(config: EnvConfig) -> bool:
    parameter = inspect.signature(find_env(config)).parameters["num_envs"]  # type: ignore[arg-type]
    return parameter.default is not parameter.empty


def _inspect_single_env(env: gym.Env, config: EnvConfig) -> EnvInterface:
    env_checker.check_spaces(env)
    space, critic = env.observation_space, None
    if not (config.pixels or isinstance(env.action_space, AgentSpaces)):  # they have picked
        space, critic = actor_and_critic_spaces(space, config)
    observations = ObservationCodec(space)
    actions = ActionCodec.of(env.action_space)
    observation, info = env_checker.checked_reset(env)
    first_observation = observations.encode(observation)
    first_for_critic = None if critic is None else ObservationCodec(critic).encode(observation)
    has_mask = config.use_action_mask and MASK_KEY in info
    if has_mask:
        actions.encode_mask(info[MASK_KEY])
    objectives = 1
    if env.has_wrapper_attr("reward_space"):
        # A wrapper that scalarises leaves the space as it was. The step also tries `env.reward`.
        objectives = np.size(step_once(env, info if has_mask else {})[1])
    has_limit = env.has_wrapper_attr("_max_episode_steps")
    limit = env.get_wrapper_attr("_max_episode_steps") if has_limit else None
    if atari.is_atari_env(env):
        limit = config.max_episode_steps or limit or atari.standard_time_limit(env, config.pixels)
    is_turn_based = isinstance(env.unwrapped, TurnBasedGame)
    return EnvInterface(
        config.name,
        space,
        env.action_space,
        first_observation,
        reward_shape=(objectives,) if objectives > 1 else (),
        has_action_mask=has_mask,
        time_limit=limit,
        refuses_late_mask=config.use_action_mask and not has_mask,
        needs_noop_starts=atari.is_atari_env(env) and atari.is_deterministic(env),
        mask_source=env.mask_source if isinstance(env, MaskInInfo) else None,
        critic_space=critic,
        first_critic_observation=first_for_critic,
        has_reset_steps=is_turn_based,
        is_turn_based=is_turn_based,
        running_statistics=find_running_statistics(env),
    )


def _inspect_vector_env(built: BuiltEnv, config: EnvConfig) -> EnvInterface:
    conventions, space = built.conventions, built.conventions.observation_space
    with prefix_errors(config.name):
        envs = VectorEnvs(built, config, warns=False)
        space = noisy_space(space) if config.observation_noise else space
    first = envs.reset(0, [0])
    if first.action_mask is None:
        codec = ActionCodec.of(conventions.action_space)
        zeros = np.zeros((envs.num_envs, codec.size), np.int64 if codec.choices else np.float32)
        step = envs.step(like(zeros, first.observation))
    else:
        step = envs.step((first.action_mask * 1).argmax(2))
    envs.run_deferred_checks()
    we_reset_it = conventions.autoreset_mode == AutoresetMode.DISABLED
    with prefix_errors(config.name):
        env_checker.check_state_dict(envs)
        if we_reset_it and envs.num_envs > 1 and not config.observation_noise:
            env_checker.check_obeys_reset_mask(envs, step.observed)
    env_checker.warn_of_unused_groups(conventions, config.name)
    limits = [attribute(built.env, name) for name in ("max_episode_steps", "max_episode_length")]
    if atari.is_atari(find_env(config)):
        limits.append(atari.FRAMES_IN_A_GAME // (config.pixels.skip if config.pixels else 4))
    critic, can_be_limited = first.critic_observation, built.has_time_limit or we_reset_it
    return EnvInterface(
        config.name,
        space,
        conventions.action_space,
        to_numpy(first.observation[0]).copy(),
        reward_shape=tuple(step.reward.shape[1:]),
        has_action_mask=first.action_mask is not None,
        time_limit=next((x for x in (config.max_episode_steps, *limits) if type(x) is int), None),
        is_batched=True,
        is_on_gpu=isinstance(first.observation, torch.Tensor) and first.observation.is_cuda,
        critic_space=conventions.critic_space,
        first_critic_observation=None if critic is None else to_numpy(critic[0]).copy(),
        has_reset_steps=conventions.has_reset_steps,
        is_single_instance=conventions.is_single_instance,
        ignores_time_limit=bool(config.max_episode_steps) and not can_be_limited,
        running_statistics=find_running_statistics(built.env),
    )
