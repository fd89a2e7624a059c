"""A fleet's observations and actions as PettingZoo has them: dictionaries by agent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import InputError
from lightning_rl.mapf.instance import MAX_SIDE
from lightning_rl.mapf.observation import shapes
from lightning_rl.mapf.sight import Sight


def agent_names(count: int) -> list[str]:
    return [f"agent_{index}" for index in range(count)]


def agent_observation_space(sight: Sight, actions: int) -> spaces.Dict:
    """Its keys are in the order of `world.Observation`."""
    view, vector = shapes(sight, actions)
    first = "moves" if sight.observation == "moves" else "window"
    parts: list[spaces.Space] = [
        spaces.Box(-1, 1, view, np.float32),
        spaces.Box(-1, 1, (vector,), np.float32),
        spaces.MultiBinary(actions),
        spaces.Box(0, MAX_SIDE, (2,), np.int64),
    ]
    return spaces.Dict(list(zip((first, "vector", "action_mask", "position"), parts, strict=True)))


class FleetObservations(ObservationCodec):
    """Encodes all agents' observations as one row each; `space` is a single agent's."""

    def encode(self, observation: Any) -> np.ndarray:
        names = agent_names(len(observation)) if isinstance(observation, Mapping) else []
        if not names or set(names) != set(observation):
            raise InputError(
                "a fleet's observation must map agent_0, agent_1, ... to what GridEnv gives them"
            )
        own = observation[names[0]]
        is_moves = isinstance(self.space, spaces.Dict) and "moves" in self.space.spaces
        if is_moves and isinstance(own, Mapping) and "moves" not in own:
            raise InputError('this policy needs the observations of GridEnv(observation="moves")')
        return np.stack([ObservationCodec.encode(self, observation[name]) for name in names])


class FleetActions(ActionCodec):
    """Decodes each row of actions `[batch, N]` as a dictionary; `space` is a single agent's."""

    def decode(self, actions: np.ndarray) -> np.ndarray:
        names = agent_names(actions.shape[1])
        return np.array([dict(zip(names, row, strict=True)) for row in actions.tolist()])
