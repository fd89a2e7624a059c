"""Checks on a user's env, made before training, for faults that would otherwise go unnoticed."""

import io
import logging
import pickle
import re
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from lightning_rl.envs.adapters.conventions import Conventions, unpack_reset
from lightning_rl.envs.adapters.vector import VectorEnvs
from lightning_rl.envs.arrays import like
from lightning_rl.envs.batched import Observed
from lightning_rl.errors import InputError

logger = logging.getLogger(__name__)


def check_spaces(env: gym.Env) -> None:
    """Refuse a single env that lacks one of its two spaces."""
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise InputError(f"{name} must be a Gymnasium space")


def checked_reset(env: gym.Env) -> tuple[Any, dict[str, Any]]:
    """Reset a single env, and refuse one that follows the old Gym API."""
    try:
        return unpack_reset(env.reset(seed=0))
    except TypeError as error:
        if not re.search(r"reset\(\) got an unexpected keyword .*'(seed|options)'", str(error)):
            raise
        raise InputError("reset() must take seed=None and options=None, as in Gymnasium") from None


def warn_of_unused_groups(conventions: Conventions, name: str) -> None:
    """Warn of a vector env's observation groups that are neither the actor's nor the critic's."""
    for group in conventions.unused_groups:
        logger.warning(
            "%s: no network reads the observation group '%s'; the actor reads only '%s'",
            *(name, group, conventions.actor_group),
        )


def check_state_dict(envs: VectorEnvs) -> None:
    """Refuse a vector env's state if it would make a whole checkpoint unreadable."""
    state, file = envs.state_dict(), io.BytesIO()
    try:
        torch.save(state, file)
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except (pickle.PickleError, TypeError, AttributeError):
        raise InputError(
            "state_dict() may hold only tensors, numbers, text, lists and dicts"
        ) from None


def check_obeys_reset_mask(envs: VectorEnvs, before: Observed) -> None:
    """Refuse a vector env for which a reset of its first member is a reset of them all."""
    mask = like(np.arange(envs.num_envs) == 0, before.observation)
    partly, wholly = (
        envs.reset_members(seed=1, options=options).observation[1:]
        for options in ({"reset_mask": mask}, None)
    )
    if (partly == wholly).all() and not (partly == before.observation[1:]).all():
        raise InputError(
            "its autoreset_mode is DISABLED, but reset() ignores options['reset_mask'] and "
            "restarts every env"
        )
