"""What an environment takes and gives, found by trying one copy before any work starts."""

import inspect
import re
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters.building import NotAVectorEnv, may_be_batched
from lightning_rl.envs.adapters.conventions import BAD_RESET
from lightning_rl.envs.adapters.probing import probe_vector_env
from lightning_rl.envs.atari import is_game, repeats_itself, standard_time_limit
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env, make_env
from lightning_rl.envs.goals.infos import InfoCodec
from lightning_rl.envs.habits import warn_of_normalizing_wrappers
from lightning_rl.envs.masks import MaskInInfo, MaskSource, find_mask
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.team import Team
from lightning_rl.errors import InputError


@dataclass(frozen=True)
class EnvInterface:
    """`reward_shape` is `()`, or `(objectives,)` for an env with a `reward_space`."""

    name: str
    observation_space: gym.Space
    action_space: gym.Space
    first_observation: np.ndarray  # encoded
    reward_shape: tuple[int, ...] = ()
    has_action_mask: bool = False
    time_limit: int | None = None
    forbids_action_mask: bool = False  # masks are wanted, so a late one must not pass unnoticed
    needs_noop_starts: bool = False  # an Atari game whose episodes would all be the same
    mask_source: MaskSource | None = None  # if the mask is not in `info["action_mask"]`
    is_batched: bool = False  # it is a vector env
    critic_space: gym.Space | None = None  # of what only a critic may see
    first_critic_observation: np.ndarray | None = None
    may_skip_steps: bool = False  # the step after an ending may only reset
    is_single_instance: bool = False  # a process can hold only one such vector env
    ignores_time_limit: bool = False  # it has no way to obey `env.max_episode_steps`
    kept_info: InfoCodec | None = None  # what a rollout keeps of a single env's `info`

    @cached_property
    def team(self) -> Team | None:
        """Its agents, if it is a multi-agent env."""
        return Team.of(self.observation_space, self.action_space)


def inspect_env(config: EnvConfig) -> EnvInterface:
    """Build and reset one env, and refuse it if it cannot be trained on."""
    if may_be_batched(config):
        try:
            return EnvInterface(config.name, **probe_vector_env(config))
        except NotAVectorEnv:
            if config.vectorization == "native" or not _builds_without_num_envs(config):
                raise
    with closing(make_env(config)) as env:
        try:
            return _inspect(env, config)
        except InputError as error:
            raise InputError(f"{config.name}: {error}") from None


def inspect_state(config: EnvConfig) -> tuple[gym.Space | None, np.ndarray | None]:
    """The space of a PettingZoo env's `state()` and the first one, encoded, if it has any."""
    with closing(make_env(config)) as env:
        env.reset(seed=0)
        team: Any = env.unwrapped
        try:
            if (space := team.find_state_space()) is None:
                return None, None
            return space, team.critic_observation(ObservationCodec(space))
        except InputError as error:
            raise InputError(f"{config.name}: state(): {error}") from None


def as_trained_on(env: EnvInterface, observations: gym.Space, actions: gym.Space) -> EnvInterface:
    """`env`, to be read as an agent of these spaces expects; or an `InputError` if it cannot be."""
    own, known = ObservationCodec(env.observation_space), ObservationCodec(observations)
    # A single env's parts are picked out by name, so their order in its space does not matter.
    arrange: Any = list if env.is_batched else lambda layout: sorted(layout, key=repr)
    if arrange(own.layout) != arrange(known.layout) or env.action_space != actions:
        raise InputError(
            f"the agent maps {observations} to {actions}, but {env.name} has "
            f"{env.observation_space} and {env.action_space}"
        )
    return env if own.layout == known.layout else replace(env, observation_space=observations)


def _builds_without_num_envs(config: EnvConfig) -> bool:
    """Whether `num_envs` may be just an optional argument of a single env."""
    parameter = inspect.signature(find_env(config)).parameters["num_envs"]  # type: ignore[arg-type]
    return parameter.default is not parameter.empty


def step_once(env: gym.Env, info: dict[str, Any]) -> tuple[Any, ...]:
    """Take the middle or first action, of those that the last `info` allows."""
    actions = ActionCodec.of(env.action_space)
    action = np.zeros(actions.size, dtype=np.int64)
    if actions.choices and "action_mask" in info:
        action = actions.encode_mask(info["action_mask"]).argmax(1)
    return env.step(actions.decode(action[None])[0])


def _inspect(env: gym.Env, config: EnvConfig) -> EnvInterface:
    for field in ("observation_space", "action_space"):
        if not isinstance(getattr(env, field, None), gym.Space):
            raise InputError(f"{field} must be a Gymnasium space")
    observations = ObservationCodec(env.observation_space)
    actions = ActionCodec.of(env.action_space)
    try:
        result = env.reset(seed=0)
    except TypeError as error:
        if not re.search(r"reset\(\) got an unexpected keyword .*'(seed|options)'", str(error)):
            raise
        raise InputError("reset() must take seed=None and options=None, as in Gymnasium") from None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError(BAD_RESET)
    observation, info = result
    first = observations.encode(observation)
    source = find_mask(env, observation, info, env.action_space) if config.use_action_mask else None
    if source:
        info = MaskInInfo(env, source).with_mask(observation, info)
    masked = config.use_action_mask and "action_mask" in info
    if masked:
        actions.encode_mask(info["action_mask"])
    reward_shape: tuple[int, ...] = ()
    if env.has_wrapper_attr("reward_space"):
        # A wrapper that scalarises leaves the space as it was. The step also tries `env.reward`.
        count = np.size(step_once(env, info if masked else {})[1])
        reward_shape = (count,) if count > 1 else ()
    has_limit = env.has_wrapper_attr("_max_episode_steps")
    limit = env.get_wrapper_attr("_max_episode_steps") if has_limit else None
    if is_game(env):
        limit = config.max_episode_steps or limit or standard_time_limit(env, config.pixels)
    warn_of_normalizing_wrappers(env, config.name)
    spaces = (env.observation_space, env.action_space)
    forbidden = config.use_action_mask and not masked
    repeats = is_game(env) and repeats_itself(env)
    return EnvInterface(
        config.name, *spaces, first, reward_shape, masked, limit, forbidden, repeats, source
    )
