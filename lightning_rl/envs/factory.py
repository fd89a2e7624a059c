"""One environment from its config."""

import functools
import importlib
import importlib.util
import re
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from lightning_utilities.core.imports import RequirementCache

from lightning_rl.envs import atari, mario
from lightning_rl.envs.adapters.conventions import is_vector_env
from lightning_rl.envs.adapters.pettingzoo import PettingZooEnv, as_team, is_pettingzoo
from lightning_rl.envs.attributes import Scheduled
from lightning_rl.envs.config import NO_ENV, EnvConfig
from lightning_rl.envs.episode_metrics import InfoMetrics, MujocoMetrics, SuccessMetric, is_mujoco
from lightning_rl.envs.goals.layout import has_goals
from lightning_rl.envs.masks import MaskInInfo, is_maskable
from lightning_rl.envs.pixels import add_pixel_pipeline, show_one_part
from lightning_rl.envs.rewards import WeightedReward
from lightning_rl.envs.running_statistics import refuse_vec_normalize
from lightning_rl.envs.seeding import SeededSpaces
from lightning_rl.envs.unknown_ids import hint_for
from lightning_rl.envs.wrappers import BoundedActions, ObservationNoise, StepTimeout
from lightning_rl.errors import SettingError, require_extra
from lightning_rl.plugins import copy_arguments, import_module, import_object, signature_mismatch

# Families of envs with optional dependencies: (start of the id or entry point, module, extra).
_FAMILIES = (
    ("gymnasium.envs.box2d", "Box2D", "box2d"),
    ("gymnasium.envs.mujoco", "mujoco", "mujoco"),
)
# The envs of these packages never call `space.sample()`, so they need no `SeededSpaces`.
_NEVER_SAMPLE = ("gymnasium.", "ale_py.", "minatar.", "lightning_rl.")
# Installed packages that register envs when imported, tried before an id is called unknown.
_REGISTERING_PACKAGES = ("ale_py", "mo_gymnasium")
_ROBOT_ARMS = "Fetch[A-Z]|HandReach|HandManipulate|FrankaKitchen"
_ROBOTICS = f"PointMaze_|AntMaze_|AdroitHand|{_ROBOT_ARMS}"


def make_env(config: EnvConfig, render_mode: str | None = None) -> gym.Env:
    """Build one env as training does.

    Args:
        config: The `env` section. Its `num_envs` and `vectorization` play no part.
        render_mode: Passed to the env, for example `"rgb_array"`.

    Returns:
        The env named by `config.id`, inside its time limit, wrappers, reward, pixel pipeline and
        noise. Wherever it keeps an action mask, that is also in `info["action_mask"]`.

    Raises:
        InputError: If the id is unknown, needs a missing extra, or does not take `config.kwargs`.
    """
    kwargs = copy_arguments(config.kwargs) | ({"render_mode": render_mode} if render_mode else {})
    source, pixels, limit = find_env(config), config.pixels, config.max_episode_steps
    if pixels and limit:
        limit *= pixels.skip  # the config counts the agent's steps, and the limit counts frames
    if pixels and atari.is_atari(source):
        pixels = atari.atari_pixels(pixels, source, kwargs)
        env = _create(config, source, kwargs | atari.PLAIN_EMULATOR, limit)
        env = atari.QuickReseed(env)
    else:
        env = _create(config, source, kwargs, limit)
        if pixels and atari.is_atari_env(env):
            atari.disable_frame_skip(env)
    is_goal_env = has_goals(getattr(env, "observation_space", None))  # a wrapper may flatten it
    wrappers = [] if isinstance(env, PettingZooEnv) else config.wrappers  # it has them inside
    for wrapper in wrappers:
        refuse_vec_normalize(import_object(wrapper.class_path))
        env = wrapper.build(env)
    if is_goal_env or has_goals(getattr(env, "observation_space", None)):
        env = SuccessMetric(env)
    if not type(env.unwrapped).__module__.startswith(_NEVER_SAMPLE) or wrappers:
        env = SeededSpaces(env)
    if config.action_bounds:
        env = BoundedActions(env, config.action_bounds)
    if config.schedule:
        env = Scheduled(env, config.schedule)
    if is_mujoco(env):
        env = MujocoMetrics(env)
    if config.reward:
        env = WeightedReward(env, config.reward)
    if pixels:
        env = show_one_part(env, config.observation_keys)
        env = add_pixel_pipeline(env, pixels, flickers=atari.is_atari_env(env))
    if config.info_keys:
        env = InfoMetrics(env, config.info_keys)
    if config.observation_noise:
        env = ObservationNoise(env, config.observation_noise)
    if config.step_timeout:
        env = StepTimeout(env, config.step_timeout, config.name)
    if config.use_action_mask and is_maskable(getattr(env, "action_space", None)):
        env = MaskInInfo(env)
    return env


def _create(
    config: EnvConfig,
    source: EnvSpec | Callable[..., Any],
    kwargs: dict[str, Any],
    limit: int | None,
) -> gym.Env:
    if callable(source):
        check_arguments(config, source, kwargs)
        env = source(**kwargs)
        refuse_vec_normalize(type(env))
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
    given = {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
    check_arguments(config, creator, {**source.kwargs, **given})
    env = gym.make(source.id, **{"disable_env_checker": True, **kwargs})
    return _ResetLastAction(env) if entry == "minatar.gym:BaseEnv" else env


class _ResetLastAction(gym.Wrapper):
    """Keeps a MinAtar episode's last action from sticking into the next, whatever the seed."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(**kwargs)


def find_env(config: EnvConfig) -> EnvSpec | Callable[..., Any]:
    """Return the registered spec, or the user's callable, that `config.id` names."""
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
    if name not in gym.registry:
        _register(name)
    spec = gym.registry.get(name)
    # Gymnasium keeps retired ids registered, to a function that only raises.
    if spec is None or getattr(spec.entry_point, "__name__", "").startswith("_raise_"):
        raise SettingError("env.id", f"unknown env.id '{name}'{hint_for(name)}")
    for prefix, dependency, extra in _FAMILIES:
        if str(spec.entry_point).startswith(prefix):
            require_extra(extra, dependency, name)
    if str(spec.entry_point).startswith("gymnasium_robotics.") and re.match(_ROBOT_ARMS, name):
        _check_mujoco_fits_robotics(name)
    if str(spec.entry_point).startswith(mario.PACKAGE):
        return functools.partial(mario.make_mario, name)
    return spec


def _check_mujoco_fits_robotics(name: str) -> None:
    """These envs compare joint types in a way that fails an assertion from MuJoCo 3.12 on."""
    if RequirementCache("mujoco>=3.12") and RequirementCache("gymnasium-robotics<=1.4.2"):
        raise SettingError(
            "env.id",
            f"{name} needs mujoco<3.12, and {version('mujoco')} is installed; "
            "pip install 'lightning-rl[robotics]' installs a version that works",
        )


def _register(name: str) -> None:
    """Import the package that may register this id, or name the extra that installs it."""
    if name.startswith("SuperMarioBros"):
        mario.register_mario(name)
    elif name.startswith("MinAtar/"):
        require_extra("minatar", "minatar", name)
        if not any(known.startswith("MinAtar/") for known in gym.registry):
            importlib.import_module("minatar.gym").register_envs()
    elif re.search(r"^ALE/|NoFrameskip-v\d$", name):
        require_extra("atari", "ale_py", name)
    elif name.startswith(("MiniGrid-", "BabyAI-")):
        require_extra("minigrid", "minigrid", name)
        importlib.import_module("minigrid")
    elif re.match(_ROBOTICS, name):
        require_extra("robotics", "gymnasium_robotics", name)
        importlib.import_module("gymnasium_robotics")
    for package in _REGISTERING_PACKAGES:
        if name not in gym.registry and importlib.util.find_spec(package):
            importlib.import_module(package)


def check_arguments(config: EnvConfig, creator: Callable[..., Any], kwargs: dict[str, Any]) -> None:
    """Refuse `env.kwargs` that do not fit the signature of what builds the env."""
    problem = signature_mismatch(creator, (), kwargs)
    if problem:
        raise SettingError("env.kwargs", f"env.kwargs: {config.name}: {problem}")
