"""Asking a goal env what a step would have paid under another goal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_rl.envs import attributes
from lightning_rl.envs.adapters.building import build_vector_env
from lightning_rl.envs.adapters.vector import VectorEnvs
from lightning_rl.envs.arrays import Array, like
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.goals.calling import Call, Function, Infos
from lightning_rl.envs.goals.infos import InfoCodec
from lightning_rl.envs.goals.layout import GoalLayout
from lightning_rl.errors import RunError

REWARD, TERMINATED = "compute_reward", "compute_terminated"


@dataclass(frozen=True)
class GoalInterface:
    """What hindsight needs to know of an env. `calls` has the functions that it offers."""

    layout: GoalLayout
    info: InfoCodec
    calls: dict[str, Call]


class SpareEnv:
    """A copy of the env in this process, so that asking it disturbs no episode and no worker."""

    def __init__(self, config: EnvConfig, is_batched: bool) -> None:
        unscheduled = config.unscheduled(config.schedule)
        self.name = config.name
        self.close: Callable[[], None]
        self.first: Array = np.zeros(0)  # a vector env's observation, of the kind that it takes
        if is_batched:
            envs = VectorEnvs(build_vector_env(unscheduled, 1), unscheduled, warns=False)
            self.env, self.close, self.first = envs.env, envs.close, envs.reset(0, [0]).observation
        else:
            self.env = make_env(unscheduled)
            self.env.reset(seed=0)
            self.close = self.env.close
        self.set_step = attributes.Schedule(self.env, config.schedule).move_to

    def set_attr(self, name: str, value: Any) -> None:
        attributes.set_attr(self.env, name, value)

    def function(self, name: str) -> Function:
        return attributes.method(self.env, name)

    def goals(self, layout: GoalLayout, encoded: np.ndarray) -> Array:
        return like(layout.decode(encoded), self.first)


class GoalRules:
    """The env's two functions, for encoded goals `[batch, size]` and encoded `info`."""

    def __init__(self, env: SpareEnv, goals: GoalInterface) -> None:
        self.layout, self.info_size = goals.layout, goals.info.size
        self._env, self._goals = env, goals
        self.can_terminate = TERMINATED in goals.calls

    def reward(self, achieved: np.ndarray, desired: np.ndarray, info: np.ndarray) -> np.ndarray:
        return self._ask(REWARD, achieved, desired, info).astype(np.float32)

    def terminated(self, achieved: np.ndarray, desired: np.ndarray, info: np.ndarray) -> np.ndarray:
        return self._ask(TERMINATED, achieved, desired, info) != 0

    def _ask(self, name: str, achieved: Array, desired: Array, info: np.ndarray) -> np.ndarray:
        env, infos = self._env, Infos(self._goals.info, info)
        goals = (env.goals(self.layout, x) for x in (achieved, desired))
        try:
            return self._goals.calls[name](env.function(name), next(goals), next(goals), infos)
        except Exception as error:
            error.add_note(f"in {name} of {env.name}, called for hindsight replay")
            raise
        finally:
            for key in infos.asked - infos.codec.fields.keys():
                raise RunError(
                    f"{name} of {env.name} reads info[{key!r}], which was not stored, since it was "
                    "not read when the env was tried; have it read that key on every call"
                )
