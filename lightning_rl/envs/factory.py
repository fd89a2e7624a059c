"""One environment from its config."""

import functools
import importlib
import importlib.util
import re
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from lightning_rl.envs import mario, minatar
from lightning_rl.envs.adapters.conventions import is_vector_env
from lightning_rl.envs.adapters.pettingzoo import ParallelTeam, as_team, is_pettingzoo
from lightning_rl.envs.atari import (
    PLAIN_EMULATOR,
    QuickReseed,
    atari_pixels,
    is_atari,
    is_game,
    show_every_frame,
)
from lightning_rl.envs.attributes import Scheduled
from lightning_rl.envs.config import NO_ENV, EnvConfig
from lightning_rl.envs.goals.layout import SuccessMetric, has_goals
from lightning_rl.envs.habits import SeededSpaces
from lightning_rl.envs.info_keys import InfoMetrics
from lightning_rl.envs.pixels import add_pixel_pipeline
from lightning_rl.envs.rewards import MujocoMetrics, WeightedReward, is_mujoco
from lightning_rl.envs.timeouts import StepTimeout
from lightning_rl.envs.wrappers import ObservationNoise
from lightning_rl.errors import SettingError, require_extra, suggestion
from lightning_rl.plugins import argument_problem, import_module, import_object, unshared

# Families of envs with optional dependencies: (start of the id or entry point, module, extra).
_FAMILIES = (
    ("gymnasium.envs.box2d", "Box2D", "box2d"),
    ("gymnasium.envs.mujoco", "mujoco", "mujoco"),
)
# The envs of these packages never call `space.sample()`, so they need no `SeededSpaces`.
_NEVER_SAMPLE = ("gymnasium.", "ale_py.", "minatar.", "lightning_rl.")
# Installed packages that register envs when imported, tried before an id is called unknown.
_REGISTERING_PACKAGES = ("ale_py", "mo_gymnasium")
_ROBOTICS = "PointMaze_|AntMaze_|Fetch[A-Z]|HandReach|HandManipulate|AdroitHand|FrankaKitchen"


def make_env(config: EnvConfig, render_mode: str | None = None) -> gym.Env:
    """The env named by `config.id`, inside its time limit, wrappers, reward, pixels and noise."""
    kwargs = unshared(config.kwargs) | ({"render_mode": render_mode} if render_mode else {})
    source, pixels, limit = find_env(config), config.pixels, config.max_episode_steps
    if pixels and limit:
        limit *= pixels.skip  # the config counts the agent's steps, and the limit counts frames
    if pixels and is_atari(source):
        pixels = atari_pixels(pixels, source, kwargs)
        env: gym.Env = QuickReseed(_create(config, source, kwargs | PLAIN_EMULATOR, limit))
    else:
        env = _create(config, source, kwargs, limit)
        if pixels and is_game(env):
            show_every_frame(env)
    is_goal_env = has_goals(getattr(env, "observation_space", None))  # a wrapper may flatten it
    wrappers = [] if isinstance(env, ParallelTeam) else config.wrappers  # it has them inside
    for wrapper in wrappers:
        env = wrapper.build(env)
    if is_goal_env or has_goals(getattr(env, "observation_space", None)):
        env = SuccessMetric(env)
    if not type(env.unwrapped).__module__.startswith(_NEVER_SAMPLE) or wrappers:
        env = SeededSpaces(env)
    if config.schedule:
        env = Scheduled(env, config.schedule)
    if is_mujoco(env):
        env = MujocoMetrics(env)
    if config.reward:
        env = WeightedReward(env, config.reward)
    if pixels:
        env = add_pixel_pipeline(env, pixels, flickers=is_game(env))
    if config.info_keys:
        env = InfoMetrics(env, config.info_keys)
    if config.observation_noise:
        env = ObservationNoise(env, config.observation_noise)
    return StepTimeout(env, config.step_timeout, config.name) if config.step_timeout else env


def _create(config: EnvConfig, source: Any, kwargs: dict[str, Any], limit: int | None) -> gym.Env:
    if callable(source):
        check_arguments(config, source, kwargs)
        env = source(**kwargs)
        if is_pettingzoo(env):
            return as_team(env, config)
        if is_vector_env(env):
            raise SettingError(
                "env.id",
                f"env.id '{config.name}' gave a vector env where a single one was needed; give "
                "it a num_envs parameter, and set env.num_envs, not env.kwargs.num_envs",
            )
        if not isinstance(env, gym.Env):
            raise SettingError(
                "env.id", f"env.id '{config.name}' gave a {type(env).__name__}, not a gymnasium.Env"
            )
        return gym.wrappers.TimeLimit(env, limit) if limit else env
    entry = source.entry_point
    if entry is None:
        raise SettingError("env.id", f"{config.name} is a vector env, and has no single form")
    creator = load_env_creator(entry) if isinstance(entry, str) else entry
    kwargs = {"max_episode_steps": limit, **kwargs}
    own = {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
    check_arguments(config, creator, {**source.kwargs, **own})
    env = gym.make(source.id, **{"disable_env_checker": True, **kwargs})
    return minatar.FreshStickyAction(env) if entry == minatar.ENTRY_POINT else env


def find_env(config: EnvConfig) -> gym.envs.registration.EnvSpec | Callable[..., Any]:
    """The registered spec, or the user's callable, that `config.id` names."""
    if callable(config.id):
        return config.id
    if config.id == NO_ENV:
        raise SettingError(
            "env.id", "there is no env to play in; name one, as in env.id=CartPole-v1"
        )
    module, _, name = config.id.rpartition(":")
    if module.partition(".")[0] == "mpe2":
        require_extra("mpe", "mpe2", config.id)
    if module:
        defined = hasattr(import_module(module), name.partition(".")[0])
        if defined or (name.isidentifier() and name not in gym.registry):
            return import_object(config.id)
    if name not in gym.registry and name.startswith("SuperMarioBros"):
        mario.register_mario(name)
    if name not in gym.registry and name.startswith(minatar.NAMESPACE):
        minatar.register_minatar(name)
    if name not in gym.registry and re.search(r"^ALE/|NoFrameskip-v\d$", name):
        require_extra("atari", "ale_py", name)
    if name not in gym.registry and re.match(_ROBOTICS, name):
        require_extra("robotics", "gymnasium_robotics", name)
        importlib.import_module("gymnasium_robotics")
    for package in _REGISTERING_PACKAGES:
        if name not in gym.registry and importlib.util.find_spec(package):
            importlib.import_module(package)
    spec = gym.registry.get(name)
    # Gymnasium keeps retired ids registered, to a function that only raises.
    if spec is None or getattr(spec.entry_point, "__name__", "").startswith("_raise_"):
        raise SettingError("env.id", f"unknown env.id '{name}'{_nearest_id(name)}")
    for prefix, dependency, extra in _FAMILIES:
        if str(spec.entry_point).startswith(prefix):
            require_extra(extra, dependency, name)
    if str(spec.entry_point).startswith(mario.PACKAGE):
        return functools.partial(mario.make_mario, name)
    return spec


def _nearest_id(name: str) -> str:
    """A suggestion among the newest versions of the registered envs."""
    specs = sorted(gym.registry.values(), key=lambda spec: spec.version or 0)
    newest = {re.sub(r"-v\d+$", "", spec.id).lower(): spec.id for spec in specs}
    same_name = newest.get(re.sub(r"-v\d+$", "", name.lower()))
    return f" (use '{same_name}')" if same_name else suggestion(name, newest.values())


def check_arguments(config: EnvConfig, creator: Any, kwargs: dict[str, Any]) -> None:
    if problem := argument_problem(creator, (), kwargs):
        raise SettingError("env.kwargs", f"env.kwargs: {config.name}: {problem}")
