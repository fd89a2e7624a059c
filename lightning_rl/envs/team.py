"""Several agents as one env, whose observation holds theirs and whose action is all of theirs.

So stepping, counting, evaluating and resuming need no case for a multi-agent env. The team's
observation is `{"agents": {name: observation}, "status": array}`, and its reward is their mean.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.arrays import Array
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.observations import ObservationCodec, Part
from lightning_rl.envs.spaces import AgentSpaces
from lightning_rl.errors import SettingError, prefix_errors

# The rows of `status`, which has a column for each agent and which no network reads: how many steps
# it has taken since it joined, or ABSENT, and what the last step did to it.
AGE, REWARD, TERMINATED, TRUNCATED = range(4)
ABSENT = -1


@dataclass(frozen=True)
class Group:
    """Agents with equal spaces, which share one policy."""

    name: str
    agents: tuple[str, ...]
    observations: ObservationCodec
    actions: ActionCodec


class Team:
    """Agents in an order that depends only on their names and spaces, group after group.

    Args:
        observations: Each agent's observation space, by name.
        actions: Each agent's action space, by name.

    Attributes:
        groups: The agents with equal spaces.
        group_of: Each agent's group.
        agents: Their names, in the order of the columns of `status`.
        sizes: How many agents each group has.
    """

    def __init__(
        self, observations: Mapping[str, spaces.Space], actions: Mapping[str, spaces.Space]
    ) -> None:
        members: list[list[str]] = []  # of each group
        group_spaces = []
        for name in sorted(actions, key=lambda name: (len(name), name)):
            if (observations[name], actions[name]) not in group_spaces:
                group_spaces.append((observations[name], actions[name]))
                members.append([])
            members[group_spaces.index((observations[name], actions[name]))].append(name)
        self.groups = [
            Group(name, tuple(agents), *_codecs(agents[0], observations, actions))
            for name, agents in zip(_group_names(members), members, strict=True)
        ]
        self.group_of = {name: group for group in self.groups for name in group.agents}
        self.agents = tuple(self.group_of)
        self.sizes = tuple(map(len, members))
        agent_spaces = [(name, group.observations.space) for name, group in self.group_of.items()]
        status = spaces.Box(-np.inf, np.inf, (4, len(self.agents)), np.float32)
        self.observation_space = spaces.Dict(
            [("agents", spaces.Dict(agent_spaces)), ("status", status)]
        )
        self.action_space = AgentSpaces([(x, self.group_of[x].actions.space) for x in self.agents])

    @classmethod
    def of(cls, observation_space: Any, action_space: spaces.Space) -> "Team | None":
        """The team whose spaces these are, if they are a team's."""
        if not isinstance(action_space, AgentSpaces):
            return None
        return cls(observation_space["agents"].spaces, action_space.spaces)

    def status(self, encoded: Array) -> Array:
        """`[..., 4, agent]`, out of the team's encoded observations."""
        count = len(self.agents)
        return encoded[..., -4 * count :].reshape(*encoded.shape[:-1], 4, count)

    def by_group(self, encoded: Array) -> Iterator[Array]:
        """Each group's flat observations, `[..., agent, size]`, out of the team's encoded ones."""
        start = 0
        for group in self.groups:
            shape = len(group.agents), group.observations.size
            stop = start + shape[0] * shape[1]
            yield encoded[..., start:stop].reshape(*encoded.shape[:-1], *shape)
            start = stop

    def observed_parts(self, encoded: Array) -> Iterator[tuple[Part, Array]]:
        """Each part of each group's observation, and its rows from the agents that were playing."""
        playing, start = self.status(encoded)[..., AGE, :] != ABSENT, 0
        for group, observations in zip(self.groups, self.by_group(encoded), strict=True):
            rows = observations[playing[..., start : start + len(group.agents)]]
            start += len(group.agents)
            yield from ((part, rows[:, part.columns]) for part in group.observations.parts)

    def blanks(self) -> dict[str, Any]:
        """A placeholder observation for each agent, used while it is absent."""
        return {name: _blank(group.observations.space) for name, group in self.group_of.items()}

    def group_returns(self, returns: Array) -> dict[str, Array]:
        """As episode metrics, each group's mean of the agents' returns `[..., agent]`."""
        stops = np.cumsum(self.sizes).tolist()
        return {
            f"return_{group.name}": returns[..., stop - len(group.agents) : stop].mean(-1)
            for group, stop in zip(self.groups, stops, strict=True)
        }


def check_multi_agent_config(config: EnvConfig) -> None:
    """Refuse the keys that change one agent's observation or reward."""
    for key in ("pixels", "reward", "observation_noise"):
        if getattr(config, key):
            raise SettingError(
                f"env.{key}",
                f"env.{key} is for envs with one agent, and {config.name} is a multi-agent env; "
                "change it with a wrapper of its own kind, in env.wrappers",
            )


def _codecs(
    name: str, observations: Mapping[str, spaces.Space], actions: Mapping[str, spaces.Space]
) -> tuple[ObservationCodec, ActionCodec]:
    with prefix_errors(f"agent '{name}'"):
        return ObservationCodec(observations[name]), ActionCodec.of(actions[name])


def _group_names(members: list[list[str]]) -> list[str]:
    """`adversary` for `adversary_0` and `adversary_1`; `group_0` where that would not do."""
    stems = (
        "_".join(dict.fromkeys(re.sub(r"[\W_\d]+$", "", x) for x in agents)) for agents in members
    )
    names = [re.sub(r"\W+", "_", stem, flags=re.ASCII).strip("_") for stem in stems]
    taken = {"", "mean", "std", "min", "max"}  # `return_mean` and the like are the team's
    return [
        f"group_{index}" if name in taken or len(name) > 40 or names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]


def _blank(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _blank(child) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_blank, space))
    if isinstance(space, spaces.Text):
        return ""
    if isinstance(space, spaces.Graph):
        nodes: Any = create_empty_array(space.node_space, 0)
        return spaces.GraphInstance(nodes, None, None)
    if isinstance(space, spaces.Sequence):
        return create_empty_array(space.feature_space, 0) if space.stack else ()
    return np.zeros(space.shape, space.dtype) + getattr(space, "start", 0)
