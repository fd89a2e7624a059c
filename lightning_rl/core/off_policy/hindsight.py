"""`algorithm.her`: which envs hindsight replay can serve."""

from dataclasses import replace

from torch import Tensor

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.goals.layout import GoalLayout
from lightning_rl.envs.goals.probing import probe_goals
from lightning_rl.envs.goals.rules import GoalInterface
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.errors import InputError, SettingError

KEY = "algorithm.her"


def inspect_goals(env: EnvConfig, interface: EnvInterface) -> tuple[EnvInterface, GoalInterface]:
    """The env's interface, now keeping the `info` that its functions read, and those functions."""
    obstacles = {
        "env.reward pays something other than its compute_reward": env.reward,
        "it pays a vector of rewards": interface.reward_shape,
        "the critic's own observation would keep the old goal": interface.critic_space is not None,
        "it allows one instance, and relabelling needs another": interface.is_single_instance,
    }
    try:
        for obstacle, applies in obstacles.items():
            if applies:
                raise InputError(obstacle)
        goals = probe_goals(env, interface)
    except InputError as error:
        raise SettingError(KEY, f"{KEY} cannot be used on {env.name}: {error}") from None
    return replace(interface, kept_info=goals.info if goals.info.size else None), goals


def as_if_achieved(observation: Tensor, layout: GoalLayout) -> Tensor:
    """Encoded observations in which the desired goal is the achieved one."""
    relabelled = observation.clone()
    relabelled[..., layout.desired] = observation[..., layout.achieved]
    return relabelled
