"""An actor-critic for each group of a team's agents, as one policy."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.spaces import space_to_plain
from lightning_rl.envs.team import ABSENT, AGE, TRUNCATED, Group, Team
from lightning_rl.errors import SettingError
from lightning_rl.nn.actor_critic import ActorCriticPolicy, Scores
from lightning_rl.nn.bodies import Body, build_body
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.critic_input import CriticInput
from lightning_rl.nn.encoders import build_encoder
from lightning_rl.nn.normalization import RunningNormalizer, SumOverRanks
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.precision import full_precision


class TeamPolicy(Policy):
    """Each agent acts on its own observation and memory, with the weights of its group.

    Values and scores have a last axis of agents. A `centralized` critic also reads the env's state,
    if there is a `critic_space`, and otherwise the observations of all who are playing.
    """

    groups: Any  # a `GroupPolicy` each

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        network: NetworkConfig,
        agent_id: bool = True,
        centralized: bool = False,
        critic_space: dict[str, Any] | None = None,
        normalize_values: bool = False,
        **head: Any,
    ) -> None:
        if network.kind == "spiking":
            raise SettingError(
                "network.kind", "network.kind=spiking cannot be trained on a multi-agent env"
            )
        unscaled = replace(network, normalize_observations=False, input_range=None)
        super().__init__(observation_space, action_space, unscaled)  # each group scales its own
        self.network = network
        self.options = {"agent_id": agent_id, "centralized": centralized, **head}
        self.options |= {"critic_space": critic_space, "normalize_values": normalize_values}
        team = Team.of(observation_space, action_space)
        assert team is not None
        self.team, self.centralized = team, centralized
        self.critic_input = CriticInput(critic_space, network) if critic_space else None
        world = None
        if centralized:
            shown = self.critic_input.codec if self.critic_input else None
            seen = shown.space if shown else team.observation_space["agents"]
            world = spaces.Tuple([seen, spaces.MultiBinary(len(team.agents))])
        groups = [GroupPolicy(group, network, agent_id, world, **head) for group in team.groups]
        self.groups = nn.ModuleList(groups)
        self.value_normalizer = RunningNormalizer.by_group(team.sizes) if normalize_values else None
        self._state_sizes = [x.count * x.state_size for x in groups]
        self._action_sizes = [x.count * x.actions.size for x in groups]
        self.state_size = sum(self._state_sizes)

    @property
    def state_widths(self) -> np.ndarray:
        """How many numbers of the state are each agent's, in the order of `team.agents`."""
        return np.repeat([group.state_size for group in self.groups], self.team.sizes)

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        actions, states = [], []
        for group, seen, own_state, own_mask in self._deal(observation, state, mask):
            action, own_state = group(group.rows(seen), own_state, own_mask, generator)
            actions.append(full_precision(group.join(action)))
            states.append(own_state)
        if self.state_size:  # an agent that joins, or comes back, starts with an empty memory
            playing = self._by_group(self._status(observation, AGE) != ABSENT)
            kept = zip(self.groups, states, playing, strict=True)
            state = torch.cat([g.join(x * flag.reshape(-1, 1)) for g, x, flag in kept], -1)
        return torch.cat(actions, -1), state

    def value(
        self, observation: Tensor, state: Tensor, critic_observation: Tensor | None = None
    ) -> Tensor:
        """Each agent's, `[env, agent]`."""
        dealt = list(self._deal(observation, state, None))
        world = self._world(observation, [x[1] for x in dealt], critic_observation)
        values = [
            group.by_agent(group.value(group.rows(seen), own, group.critic_rows(seen, world)))
            for group, seen, own, _ in dealt
        ]
        value = torch.cat(values, -1)
        return value if self.value_normalizer is None else self.value_normalizer.restore(value)

    def score(
        self,
        observation: Tensor,
        action: Tensor,
        mask: Tensor | None,
        state: Tensor,
        starts: Tensor,
        critic_observation: Tensor | None = None,
    ) -> Scores:
        """As `ActorCriticPolicy.score`. Each agent's memory starts when it joins."""
        dealt = list(self._deal(observation, state, mask))
        world = self._world(observation, [x[1] for x in dealt], critic_observation)
        actions = action.split(self._action_sizes, -1)
        joins = self._by_group(self._status(observation, AGE) <= 0)
        scores = []
        for (group, seen, own_state, own_mask), taken, is_new in zip(
            dealt, actions, joins, strict=True
        ):
            taken = group.apart(taken.long() if group.actions.choices else taken)
            steps = group.rows(seen), taken, own_mask, own_state, is_new.flatten(-2)
            scores.append(map(group.by_agent, group.score(*steps, group.critic_rows(seen, world))))
        return Scores(*(torch.cat(field, -1) for field in zip(*scores, strict=True)))

    def _deal(self, observation: Tensor, state: Tensor, mask: Tensor | None) -> Iterator[Any]:
        """Each group's policy, its scaled observations, and as rows its state and its mask."""
        states = state.split(self._state_sizes, -1) if self.state_size else None
        masks = None if mask is None else mask.split(self._action_sizes, -2)
        for i, (group, seen) in enumerate(
            zip(self.groups, self.team.by_group(observation), strict=True)
        ):
            own_state = group.apart(states[i]) if states else state
            yield group, group.scale(seen), own_state, masks and group.mask_rows(masks[i])

    def _world(self, observation: Tensor, seen: list[Tensor], state: Tensor | None) -> Any:
        """What all centralised critics read. An agent whose episode was only cut is still in it."""
        if not self.centralized:
            return None
        is_in = self._status(observation, AGE) != ABSENT
        is_in = (is_in | (self._status(observation, TRUNCATED) != 0)).to(seen[0].dtype)
        if self.critic_input is not None:
            return torch.cat([self.critic_input(state), is_in], -1)
        pairs = zip(seen, self._by_group(is_in), strict=True)
        return torch.cat([*((x * flag.unsqueeze(-1)).flatten(-2) for x, flag in pairs), is_in], -1)

    def _status(self, observation: Tensor, row: int) -> Tensor:
        return self.team.status(observation)[..., row, :]

    def _by_group(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(list(self.team.sizes), -1)

    def normalizers(self) -> dict[str, Any]:
        own = {"observation": _EachGroup(self)} if self.network.has_normalizer else {}
        return own | super().normalizers()

    def critic_part(self) -> nn.Module:
        return nn.ModuleList(group.critic for group in self.groups)

    def actor_parameters(self) -> list[nn.Parameter]:
        return [p for group in self.groups for p in group.actor_parameters()]

    def critic_parameters(self) -> list[nn.Parameter]:
        return [p for group in self.groups for p in group.critic_parameters()]


class GroupPolicy(ActorCriticPolicy):
    """One group's networks. Its agents are rows, `[..., env * agent, size]`, scaled already."""

    identities: Tensor

    def __init__(
        self,
        group: Group,
        network: NetworkConfig,
        agent_id: bool,
        world: spaces.Space | None,
        **head: Any,
    ) -> None:
        self.count = len(group.agents)
        self._id_size = self.count if agent_id and self.count > 1 else 0
        own = group.observations.space
        if world is not None:  # the critic must know whose value it gives
            whole = spaces.Tuple([world, own, spaces.Discrete(self.count)])
            head["critic_space"] = space_to_plain(whole)
        super().__init__(own, group.actions.space, network, **head)
        if world is not None:
            self.critic_input = nn.Identity()  # type: ignore[assignment]
        self.register_buffer("identities", torch.eye(self.count), persistent=False)

    def _features(self, network: NetworkConfig, codec: ObservationCodec, outputs: int) -> Body:
        if codec is not self.observations or not self._id_size:
            return super()._features(network, codec, outputs)
        encoder, size = build_encoder(codec, network)
        body = build_body(size + self._id_size, network.hidden, network, outputs)
        return Body([*(_PastEncoder(x, codec.size) for x in encoder), *body.layers], body.size)

    def scale(self, observation: Tensor) -> Tensor:
        return super().prepare(observation.unflatten(-1, self.observations.shape))

    def prepare(self, observation: Tensor) -> Tensor:
        return observation

    def rows(self, seen: Tensor) -> Tensor:
        """What the actor reads, from scaled observations `[..., env, agent, size]`."""
        if self._id_size:
            seen = torch.cat([seen, self.identities.expand(*seen.shape[:-1], -1)], -1)
        return seen.flatten(-3, -2)

    def critic_rows(self, seen: Tensor, world: Tensor | None) -> Tensor | None:
        if world is None:
            return None
        shape = (*seen.shape[:-1], -1)
        parts = [world.unsqueeze(-2).expand(shape), seen, self.identities.expand(shape)]
        return torch.cat(parts, -1).flatten(-3, -2)

    def mask_rows(self, mask: Tensor) -> Tensor | None:
        if (choices := self.actions.choices) is None:
            return None
        return mask[..., : max(choices)].unflatten(-2, (self.count, len(choices))).flatten(-4, -3)

    def apart(self, x: Tensor) -> Tensor:
        """`[..., env, agent * size]` as rows."""
        return x.unflatten(-1, (self.count, x.shape[-1] // self.count)).flatten(-3, -2)

    def join(self, rows: Tensor) -> Tensor:
        """The inverse of `apart`."""
        return rows.unflatten(-2, (rows.shape[-2] // self.count, self.count)).flatten(-2)

    def by_agent(self, values: Tensor) -> Tensor:
        """One number for each row, as `[..., env, agent]`."""
        return values.unflatten(-1, (-1, self.count))


class _PastEncoder(nn.Module):
    """Encodes the first `size` numbers, and carries the rest, an agent's id, past the encoder."""

    def __init__(self, encoder: nn.Module, size: int) -> None:
        super().__init__()
        self.encoder, self.size = encoder, size

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.encoder(x[..., : self.size]), x[..., self.size :]], -1)


class _EachGroup:
    """Shows each group's normaliser the observations of its agents, while they were playing."""

    def __init__(self, policy: TeamPolicy) -> None:
        self._team, self._groups = policy.team, policy.groups

    def update(
        self, x: Tensor, sum_over_ranks: SumOverRanks = lambda x: x, valid: Tensor | None = None
    ) -> None:
        playing = self._team.status(x)[:, AGE] != ABSENT
        playing = playing if valid is None else playing & valid.reshape(-1, 1)
        parts = self._team.by_group(x), playing.split(list(self._team.sizes), -1)
        for group, seen, flags in zip(self._groups, *parts, strict=True):
            group.normalizer.update(seen.flatten(0, 1), sum_over_ranks, flags)
