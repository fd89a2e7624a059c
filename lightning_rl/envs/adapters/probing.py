"""Trying a vector env before any work starts."""

import io
import logging
import pickle
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters.building import BuiltEnv, build_vector_env
from lightning_rl.envs.adapters.conventions import attribute
from lightning_rl.envs.adapters.vector import VectorEnvs
from lightning_rl.envs.arrays import like, to_numpy
from lightning_rl.envs.atari import FRAMES_IN_A_GAME, is_atari
from lightning_rl.envs.batched import Observed
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env
from lightning_rl.envs.habits import warn_of_normalizing_wrappers
from lightning_rl.envs.wrappers import noisy_space
from lightning_rl.errors import InputError

logger = logging.getLogger(__name__)


def probe_vector_env(config: EnvConfig) -> dict[str, Any]:
    """Build, reset and step the env, and give the fields of its `EnvInterface`."""
    # With one device, probe at full size, so that training can reuse an env that allows only one
    # instance. With several GPUs, each one's share is not known yet, and the whole may not fit.
    count = config.num_envs if torch.cuda.device_count() < 2 else min(config.num_envs, 2)
    built = build_vector_env(config, count)
    try:
        check_num_envs(built, count)
        fields = _probe(built, config)
    except BaseException:
        built.release()
        raise
    if built.conventions.is_single_instance:
        built.users -= 1
    else:
        built.release()
    return fields


def check_num_envs(built: BuiltEnv, wanted: int) -> None:
    if built.num_envs != wanted:
        raise InputError(
            f"{built.config.name}: num_envs is {built.num_envs}, but it was built with "
            f"num_envs={wanted}, from env.num_envs"
        )


def _probe(built: BuiltEnv, config: EnvConfig) -> dict[str, Any]:
    conventions, space = built.conventions, built.conventions.observation_space
    try:
        envs = VectorEnvs(built, config, warns=False)
        space = noisy_space(space) if config.observation_noise else space
    except InputError as error:
        raise InputError(f"{config.name}: {error}") from None
    first = envs.reset(0, [0])
    step = envs.step(_some_actions(first, conventions.action_space))
    envs.review()
    if envs.can_be_saved:
        _check_state_loads(envs, config)
    if conventions.declared_mode == AutoresetMode.DISABLED:
        _check_obeys_reset_mask(envs, step.observed, config)
    for group in conventions.unused_groups:
        logger.warning(
            "%s: no network reads the observation group '%s'; the actor reads only '%s'",
            config.name,
            group,
            conventions.actor_group,
        )
    limits = [attribute(built.env, name) for name in ("max_episode_steps", "max_episode_length")]
    if is_atari(find_env(config)):
        limits.append(FRAMES_IN_A_GAME // (config.pixels.skip if config.pixels else 4))
    warn_of_normalizing_wrappers(built.env, config.name)
    critic = first.critic_observation
    takes_limit = built.has_time_limit or conventions.declared_mode == AutoresetMode.DISABLED
    return {
        "observation_space": space,
        "action_space": conventions.action_space,
        "first_observation": to_numpy(first.observation[0]).copy(),
        "reward_shape": tuple(step.reward.shape[1:]),
        "has_action_mask": first.action_mask is not None,
        "time_limit": next(
            (x for x in (config.max_episode_steps, *limits) if type(x) is int), None
        ),
        "is_batched": True,
        "critic_space": conventions.critic_space,
        "first_critic_observation": None if critic is None else to_numpy(critic[0]).copy(),
        "may_skip_steps": conventions.may_skip_steps,
        "is_single_instance": conventions.is_single_instance,
        "ignores_time_limit": bool(config.max_episode_steps) and not takes_limit,
    }


def _some_actions(observed: Observed, space: spaces.Space) -> Any:
    """The middle or first action, of those that are allowed."""
    codec, mask = ActionCodec.of(space), observed.action_mask
    if mask is not None:
        return (mask * 1).argmax(2)
    shape = (len(observed.observation), codec.size)
    return like(np.zeros(shape, np.int64 if codec.choices else np.float32), observed.observation)


def _check_state_loads(envs: VectorEnvs, config: EnvConfig) -> None:
    """One value that a checkpoint cannot hold would make the whole file unreadable."""
    state, file = envs.state_dict(), io.BytesIO()
    try:
        torch.save(state, file)
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except (pickle.PickleError, TypeError, AttributeError):
        raise InputError(
            f"{config.name}: state_dict() may hold only tensors, numbers, text, lists and dicts"
        ) from None


def _check_obeys_reset_mask(envs: VectorEnvs, before: Observed, config: EnvConfig) -> None:
    """Refuse an env for which a reset of its first member is the same as a reset of them all."""
    if config.observation_noise or envs.num_envs == 1:
        return
    mask = like(np.arange(envs.num_envs) == 0, before.observation)
    partly, wholly = (
        envs.reset_members(seed=1, options=options).observation[1:]
        for options in ({"reset_mask": mask}, None)
    )
    if (partly == wholly).all() and not (partly == before.observation[1:]).all():
        raise InputError(
            f"{config.name}: its autoreset_mode is DISABLED, but reset() ignores "
            "options['reset_mask'] and restarts every env"
        )
