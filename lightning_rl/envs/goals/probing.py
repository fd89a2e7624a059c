"""Trying a goal env's functions before any work starts."""

import copy
import logging
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.arrays import to_numpy
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.goals.layout import GoalLayout, InfoCodec, is_numeric
from lightning_rl.envs.goals.rules import (
    REWARD,
    TERMINATED,
    GoalFunctions,
    GoalInterface,
    Infos,
    SpareEnv,
    find_call,
)
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.masks import MASK_KEY
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import InputError

logger = logging.getLogger(__name__)

_STEPS = 67  # an unlikely size for a goal, so that one goal cannot be mistaken for a batch
_ROUNDED_STEPS = 2  # so many may differ, as a goal stored in 32 bits can cross a threshold


class _Steps(NamedTuple):
    achieved: np.ndarray
    desired: np.ndarray
    infos: list[dict[Any, Any]]
    reward: np.ndarray | None


def probe_goals(config: EnvConfig, interface: EnvInterface) -> GoalInterface:
    """Find how to call the env's functions and what they read of `info`, or raise `InputError`."""
    layout = GoalLayout(interface.observation_space)
    with closing(SpareEnv(config, interface.is_batched)) as env:
        if not _has_method(env, REWARD):
            raise InputError(f"it has no method {REWARD}(achieved_goal, desired_goal, info)")
        if interface.is_batched:
            first = to_numpy(env.first[:1]).repeat(_STEPS, 0)
            steps = _Steps(first[:, layout.achieved], first[:, layout.desired], [{}] * _STEPS, None)
        else:
            steps = _play(env.env, interface, layout)
        goals = _try_functions(env, layout, steps)
        mismatch = _compare_rewards(GoalFunctions(env, goals), goals.info, steps, config.name)
    return replace(goals, mismatch=mismatch)


def _has_method(env: SpareEnv, name: str) -> bool:
    try:
        return callable(env.function(name))
    except InputError:
        return False


def _play(env: gym.Env, interface: EnvInterface, layout: GoalLayout) -> _Steps:
    codec, actions = ObservationCodec(interface.observation_space), copy.deepcopy(env.action_space)
    actions.seed(0)
    before, after, infos, rewards = [], [], [], []
    needs_reset = True
    for step in range(_STEPS):
        if needs_reset:
            observation, info = env.reset(seed=step)
        before.append(codec.encode(observation))
        observation, reward, terminated, truncated, info = env.step(
            _random_action(actions, info if interface.has_action_mask else {})
        )
        after.append(codec.encode(observation))
        infos.append({key: np.array(x) if is_numeric(x) else x for key, x in info.items()})
        rewards.append(np.asarray(reward))
        needs_reset = terminated or truncated
    achieved, desired = np.stack(after)[:, layout.achieved], np.stack(before)[:, layout.desired]
    return _Steps(achieved, desired, infos, np.hstack(rewards))


def _random_action(space: gym.Space, info: dict[str, Any]) -> Any:
    if MASK_KEY not in info:
        return space.sample()
    codec = ActionCodec.of(space)
    allowed = codec.encode_mask(info[MASK_KEY])
    return codec.decode((allowed * (1 + space.np_random.random(allowed.shape))).argmax(1)[None])[0]


def _try_functions(env: SpareEnv, layout: GoalLayout, steps: _Steps) -> GoalInterface:
    """Each step is tried under its own goal, under the one it achieved, and under the next one."""
    achieved = env.goals(layout, np.tile(steps.achieved, (3, 1)))
    later = np.roll(steps.achieved, -1, 0)
    desired = env.goals(layout, np.concatenate([steps.desired, steps.achieved, later]))
    seen = {key for info in steps.infos for key in info}
    numbers = {key for key in seen if _can_keep(key, steps.infos)}
    codec = InfoCodec(numbers, steps.infos)
    rows = np.stack([codec.encode(info) for info in steps.infos] * 3)
    calls, keys_read = {}, set()
    for name in (name for name in (REWARD, TERMINATED) if _has_method(env, name)):
        infos = Infos(codec, rows)
        try:
            calls[name] = find_call(env.function(name), achieved, desired, infos)
        except Exception as error:
            if name == TERMINATED and isinstance(error, NotImplementedError):  # as in `GoalEnv`
                continue
            _check_is_available(infos.keys_read, steps)
            raise InputError(
                f"its {name}(achieved_goal, desired_goal, info) fails on one goal and on a batch: "
                f"{error!r}"
            ) from None
        keys_read |= infos.keys_read
    _check_is_available(keys_read, steps)
    if keys_read:  # a branch that was not taken may read other keys, and numbers cost little
        keys_read |= {key for key, (_, shape, _) in codec.fields.items() if not shape}
    return GoalInterface(layout, InfoCodec(keys_read, steps.infos), calls)


def _can_keep(key: Any, infos: list[dict[Any, Any]]) -> bool:
    values = [info[key] for info in infos if info.get(key) is not None]
    return all(map(is_numeric, values)) and len(set(map(np.shape, values))) <= 1


def _check_is_available(keys_read: set[Any], steps: _Steps) -> None:
    keys = sorted(key for key in keys_read if isinstance(key, str))
    if keys and steps.reward is None:
        raise InputError(
            f"its functions read info['{keys[0]}'], and a vector env's info is not stored; train "
            "on its single form, or put that value in the goals"
        )
    InfoCodec(keys, steps.infos)


def _compare_rewards(
    rules: GoalFunctions, codec: InfoCodec, steps: _Steps, name: str
) -> str | None:
    """Describe how the computed rewards differ from those of the steps, if they do."""
    info = np.stack([codec.encode(info) for info in steps.infos])
    computed, returned = rules.reward(steps.achieved, steps.desired, info), steps.reward
    if_achieved = rules.reward(steps.achieved, steps.achieved, info)
    if np.array_equal(computed, if_achieved) and not np.array_equal(steps.achieved, steps.desired):
        logger.warning(
            "%s of %s gives the same whether or not the goal is achieved, which leaves hindsight "
            "nothing to teach; it must use its arguments, not the env's own goal or info",
            *(REWARD, name),
        )
    if returned is None:
        return None
    differs = ~np.isclose(computed, returned, rtol=1e-3, atol=1e-5)
    if differs.sum() <= _ROUNDED_STEPS:
        return None
    return (
        f"a step returned the reward {returned[differs][0]:.4g} where {REWARD} gives "
        f"{computed[differs][0]:.4g}, so hindsight would learn two tasks at once; a wrapper that "
        f"changes rewards must be a gymnasium.RewardWrapper, or have a {REWARD} of its own"
    )
