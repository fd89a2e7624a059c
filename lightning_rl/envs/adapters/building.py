"""One vector environment from its config."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from lightning_rl.envs import atari
from lightning_rl.envs.adapters import vmas
from lightning_rl.envs.adapters.conventions import Conventions, is_vector_env
from lightning_rl.envs.adapters.envpool import with_seeded_pool
from lightning_rl.envs.arrays import Array
from lightning_rl.envs.attributes import attribute, on_members
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import check_arguments, find_env
from lightning_rl.envs.placement import CPU, current_placement, likely_device
from lightning_rl.envs.running_statistics import refuse_vec_normalize
from lightning_rl.envs.team import check_multi_agent_config
from lightning_rl.errors import InputError, SettingError, prefix_errors
from lightning_rl.plugins import copy_arguments, import_object


class NotAVectorEnv(SettingError):
    """A function took `num_envs`, but gave something else."""


@dataclass
class BuiltEnv:
    """A vector env, and what it was built from."""

    env: Any
    config: EnvConfig
    conventions: Conventions
    num_envs: int
    device: torch.device | None  # if it was given one
    has_time_limit: bool  # it was given `env.max_episode_steps`
    render_mode: str | None  # that it was asked for
    users: int = 1

    def check_device(self, observation: Array) -> None:
        """Refuse an env that ignored the `device` that it was given."""
        is_tensor = isinstance(observation, torch.Tensor)
        if is_tensor and self.device and observation.device != _resolved(self.device):
            raise InputError(
                f"observation is on device {observation.device}, but it was built with "
                f"device='{self.device}'"
            )

    def release(self, keep_open: bool = False) -> None:
        """Stop using the env. The last user closes it, unless it is kept open for a later one."""
        self.users -= 1
        keep_open |= self.conventions.is_single_instance and current_placement().keeps_open
        if self.users == 0 and not keep_open:
            self.close()

    def close(self) -> None:
        """Close the env, whether or not it has users."""
        if any(built is self for built in _only_instance):
            _only_instance.clear()
        if hasattr(self.env, "close"):
            self.env.close()


# The open env of a simulator that allows one in a process. It may have no users, and be reused.
_only_instance: list[BuiltEnv] = []


def close_idle_instance() -> None:
    """Close the simulator that has been kept open, unless it is in use."""
    for built in _only_instance:
        if not built.users:
            built.close()


def takes_device(config: EnvConfig) -> bool:
    """Whether the config names a vector env that is told where to put its tensors."""
    try:
        if "device" in config.kwargs or not may_be_batched(config):
            return False
        return "device" in inspect.signature(_creator(config, find_env(config))[0]).parameters
    except InputError:  # there is no such env, which building it will report
        return False


def may_be_batched(config: EnvConfig) -> bool:
    """Whether to ask the config's env for many copies at once."""
    source = find_env(config)
    if config.vectorization == "native":
        return True
    if isinstance(source, EnvSpec):
        return source.entry_point is None
    return "num_envs" in inspect.signature(source).parameters and "num_envs" not in config.kwargs


def build_vector_env(
    config: EnvConfig,
    num_envs: int,
    device: torch.device | None = None,
    seed: int = 0,
    *,
    exact_size: bool = False,
    borrow: bool = False,
    render_mode: str | None = None,
) -> BuiltEnv:
    """Build the config's vector env inside its wrappers. Call `release` on the result when done.

    Args:
        config: The `env` section.
        num_envs: How many envs to ask for.
        device: Where to put them; the current `Placement` overrules it.
        seed: Passed to an env that has a `seed` parameter.
        exact_size: Whether to refuse an env that ignores `num_envs`.
        borrow: Whether to accept, at any size, the open instance of an env that allows only one.
        render_mode: Passed to an env that has a `render_mode` parameter.
    """
    device = current_placement().device or device
    reused = _reuse_only_instance(config, num_envs, device, borrow, render_mode)
    if reused:
        return reused
    source = find_env(config)
    if "num_envs" in config.kwargs:
        raise SettingError("env.kwargs.num_envs", "set env.num_envs, not env.kwargs.num_envs")
    creator, kwargs = _creator(config, source)
    parameters = inspect.signature(creator).parameters
    if device is None and "device" in parameters:
        device = CPU if str(parameters["device"].default) == "cpu" else likely_device()
    offered = {
        "device": device and str(device),
        "seed": seed,
        "render_mode": render_mode,
        "max_episode_steps": config.max_episode_steps,
    }
    given = {
        key: value
        for key, value in offered.items()
        if value is not None and key in parameters and key not in config.kwargs
    }
    kwargs |= given | {"num_envs": num_envs}
    check_arguments(config, creator, kwargs)
    # An env with no `metadata` of its own shares this dict, to which ale-py writes.
    VectorEnv.metadata.pop("autoreset_mode", None)
    if isinstance(source, EnvSpec) and not atari.is_atari(source):
        env = gym.make_vec(source.id, vectorization_mode="vector_entry_point", **kwargs)
    else:
        env = creator(**kwargs)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(getattr(env, "close", lambda: None))
        env = _wrap(config, env, render_mode)
        with prefix_errors(config.name):
            conventions = Conventions.of(env, config.action_bounds).observing(config)
        count = attribute(env, "num_envs")
        is_count = isinstance(count, int | np.integer) and count >= 1
        if not is_count or (exact_size and count != num_envs):
            raise InputError(
                f"{config.name}: num_envs is {count}, but it was built with num_envs={num_envs}, "
                "from env.num_envs"
            )
        on_failure.pop_all()
    has_limit = "max_episode_steps" in given or atari.is_atari(source)
    placed = device if "device" in given else None
    built = BuiltEnv(env, config, conventions, int(count), placed, has_limit, render_mode)
    if conventions.is_single_instance:
        _only_instance[:] = [built]
    return built


def _reuse_only_instance(
    config: EnvConfig,
    num_envs: int,
    device: torch.device | None,
    borrow: bool,
    render_mode: str | None,
) -> BuiltEnv | None:
    """The open single-instance env if it fits the request; otherwise it is closed if unused."""
    for built in _only_instance:
        can_render = render_mode in (None, built.render_mode)
        is_same = _arguments(built.config) == _arguments(config) and can_render
        place = built.device
        is_placed = device is None or place is None or _resolved(place) == _resolved(device)
        if is_same and (borrow or (built.num_envs == num_envs and is_placed and not built.users)):
            built.users += 1
            return built
        if not built.users:
            built.close()
        elif built.config.id == config.id:
            raise InputError(f"{config.name} allows one instance in a process, and that is in use")
    return None


def _arguments(config: EnvConfig) -> tuple[Any, ...]:
    spaces = config.action_bounds, config.observation_keys, config.max_items, config.max_edges
    return config.id, repr(config.kwargs), repr(config.wrappers), *spaces


def _creator(
    config: EnvConfig, source: EnvSpec | Callable[..., Any]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """What builds the vector env, and the arguments that the config gives it."""
    kwargs = copy_arguments(config.kwargs)
    if callable(source):
        return source, kwargs
    if atari.is_atari(source):
        return atari.vector_creator(config, source)
    entry = source.vector_entry_point
    if entry is None:
        raise SettingError(
            "env.vectorization",
            f"{config.name} has no vector version of its own, so env.vectorization cannot be "
            "native; use auto",
        )
    return load_env_creator(entry) if isinstance(entry, str) else entry, source.kwargs | kwargs


def _wrap(config: EnvConfig, env: Any, render_mode: str | None) -> Any:
    """Apply the config's wrappers to a vector env, and refuse the keys that cannot apply."""
    refuse_vec_normalize(type(env))
    if vmas.is_vmas(env):
        if config.vmas_agents == "joint":
            env = vmas.VmasTeam(env, render_mode)
        else:
            check_multi_agent_config(config)
            env = vmas.VmasAgents(env, render_mode)
    if not is_vector_env(env):
        raise NotAVectorEnv(
            "env.id",
            f"env.id '{config.name}' was given num_envs, but gave a {type(env).__name__}, not a "
            "gymnasium.vector.VectorEnv",
        )
    if config.vectorization == "subprocess":
        raise SettingError(
            "env.vectorization",
            f"{config.name} is a vector env, which steps its own copies; "
            "env.vectorization=subprocess is for single envs",
        )
    if config.pixels and not atari.is_atari(find_env(config)):
        raise SettingError(
            "env.pixels",
            f"env.pixels is for single envs and Atari games, and {config.name} is a vector env; "
            "have it show the frames to learn from",
        )
    env = with_seeded_pool(env)
    if config.pixels:
        env = atari.StackedFrames(env)
    for wrapper in config.wrappers:
        kind = import_object(wrapper.class_path)
        refuse_vec_normalize(kind)
        if isinstance(env, VectorEnv) and isinstance(kind, type) and issubclass(kind, gym.Wrapper):
            raise SettingError(
                "env.wrappers",
                f"env.wrappers: {kind.__name__} wraps a single env, and {config.name} is a vector "
                "env; use a VectorWrapper, or env.vectorization=in_process if it has a single form",
            )
        env = wrapper.build(env)
    # We read NumPy anyway, and this wrapper fails on the `info` of a same-step reset. It is
    # matched by name, as importing it needs an extra.
    if type(env).__name__ == "NumpyToTorch":
        env = env.env
    on_members(env, _copy_final_observations)
    return env


def _copy_final_observations(member: Any) -> None:
    """Gymnasium's vector envs do not, so a member that reuses one array would overwrite it."""
    member.step = functools.partial(_step_and_copy, member.step)


def _step_and_copy(step: Callable[[Any], Any], action: Any) -> tuple[Any, ...]:
    observation, reward, terminated, truncated, info = step(action)
    if terminated or truncated:
        observation = copy.deepcopy(observation)
    return observation, reward, terminated, truncated, info


def _resolved(device: str | torch.device) -> torch.device:
    """`cuda` as the `cuda:0` that its tensors report."""
    return torch.empty(0, device=device).device
