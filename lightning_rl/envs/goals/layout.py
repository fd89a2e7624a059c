"""Where the goals lie in an encoded observation, and whether an episode reached its own."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import InputError

GOALS = ("achieved_goal", "desired_goal")
SUCCESS = "is_success"


def has_goals(space: gym.Space | None) -> bool:
    return isinstance(space, spaces.Dict) and all(name in space.spaces for name in GOALS)


class GoalLayout:
    """The columns of the two goals, either of which must be able to stand for the other."""

    def __init__(self, space: gym.Space) -> None:
        if not has_goals(space):
            raise InputError(
                f"its observations must be a Dict with {' and '.join(GOALS)}, not {space}"
            )
        parts = {part.path: part for part in ObservationCodec(space).parts}
        for name in GOALS:
            if (name,) not in parts:
                raise InputError(f"its {name} must be one array, not a Dict or Tuple")
        achieved, desired = (parts[name,] for name in GOALS)
        are_boxes = all(isinstance(part.space, spaces.Box) for part in (achieved, desired))
        if achieved.shape != desired.shape or not (are_boxes or achieved.space == desired.space):
            raise InputError(
                f"its achieved_goal is {achieved.space}, which cannot stand for its desired_goal, "
                f"{desired.space}"
            )
        self.achieved, self.desired = achieved.columns, desired.columns
        self._space: Any = achieved.space

    def decode(self, goals: np.ndarray) -> np.ndarray:
        """A copy of encoded goals `[batch, size]`, in the shape and type that the env gave them."""
        space = self._space
        if isinstance(space, spaces.Discrete):
            goals = goals.argmax(1) + space.start
        elif isinstance(space, spaces.MultiDiscrete):
            hot = np.split(goals, space.nvec.cumsum()[:-1], axis=1)
            goals = np.stack([each.argmax(1) for each in hot], 1) + space.start.ravel()
        return goals.astype(space.dtype).reshape(len(goals), *space.shape)


class SuccessMetric(gym.Wrapper):
    """Reports the last step's `info["is_success"]`, which the maze envs call `success`."""

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if len(result) != 5 or not (result[2] or result[3]):
            return result
        info = result[4]
        if (success := info.get(SUCCESS, info.get("success"))) is not None:
            metrics = {SUCCESS: np.mean(success), **info.get("episode_metrics", {})}
            info = {**info, "episode_metrics": metrics}
        return *result[:4], info
