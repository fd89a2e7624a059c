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
    """Each agent acts on its own observation and hidden state, with the weights of its group.

    Args:
        observation_space: The observation space of the whole team.
        action_space: The action space of the whole team.
        network: The `network` section, which every group uses.
        agent_id: Whether agents that share weights get their one-hot index as an input.
        centralized: Whether critics also read a global state: the env's if there is a
            `critic_space`, and otherwise the observations of all agents that are present.
        critic_space: The space of the env's state, as plain data.
        normalize_values: Whether critics learn values that are standardised per group.
        **head: The options of `ActorCriticPolicy` for continuous actions.
    """

    is_stochastic = True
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
        global_state = None
        if centralized:
            critic_input = self.critic_input
            space = critic_input.codec.space if critic_input else team.observation_space["agents"]
            global_state = spaces.Tuple([space, spaces.MultiBinary(len(team.agents))])
        groups = [
            GroupPolicy(group, network, agent_id, global_state, **head) for group in team.groups
        ]
        self.groups = nn.ModuleList(groups)
        self.value_normalizer = RunningNormalizer.by_group(team.sizes) if normalize_values else None
        self._state_sizes = [x.count * x.state_size for x in groups]
        self._action_sizes = [x.count * x.actions.size for x in groups]
        self.state_size = sum(self._state_sizes)

    @property
    def state_widths(self) -> np.ndarray:
        """The size of each agent's part of the hidden state, in the order of `team.agents`."""
        return np.repeat([group.state_size for group in self.groups], self.team.sizes)

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        actions, states = [], []
        for group, scaled, group_state, group_mask in self._split_inputs(observation, state, mask):
            action, group_state = group(
                group.actor_rows(scaled), group_state, group_mask, generator
            )
            actions.append(full_precision(group.from_rows(action)))
            states.append(group_state)
        if self.state_size:  # an absent agent's hidden state is zeroed, for when it joins
            playing = self._by_group(self._status(observation, AGE) != ABSENT)
            kept = zip(self.groups, states, playing, strict=True)
            state = torch.cat([g.from_rows(x * flag.reshape(-1, 1)) for g, x, flag in kept], -1)
        return torch.cat(actions, -1), state

    def value(
        self, observation: Tensor, state: Tensor, critic_observation: Tensor | None = None
    ) -> Tensor:
        """Estimate each agent's value, `[env, agent]`; see `ActorCriticPolicy.value`."""
        inputs = list(self._split_inputs(observation, state, None))
        global_state = self._global_state(observation, [x[1] for x in inputs], critic_observation)
        values = [
            group.by_agent(
                group.value(group.actor_rows(scaled), own, group.critic_rows(scaled, global_state))
            )
            for group, scaled, own, _ in inputs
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
        """Evaluate stored steps, `[time, env, agent]`; see `ActorCriticPolicy.score`.

        `starts` is not used, as an agent's hidden state is reset when that agent joins.
        """
        inputs = list(self._split_inputs(observation, state, mask))
        global_state = self._global_state(observation, [x[1] for x in inputs], critic_observation)
        actions = action.split(self._action_sizes, -1)
        joins = self._by_group(self._status(observation, AGE) <= 0)
        scores = []
        for (group, scaled, group_state, group_mask), taken, is_new in zip(
            inputs, actions, joins, strict=True
        ):
            taken = group.to_rows(taken)
            steps = group.actor_rows(scaled), taken, group_mask, group_state, is_new.flatten(-2)
            scores.append(
                map(group.by_agent, group.score(*steps, group.critic_rows(scaled, global_state)))
            )
        return Scores(*(torch.cat(field, -1) for field in zip(*scores, strict=True)))

    def _split_inputs(
        self, observation: Tensor, state: Tensor, mask: Tensor | None
    ) -> Iterator[tuple["GroupPolicy", Tensor, Tensor, Tensor | None]]:
        """Yield each group's policy, its scaled observations, and its state and mask as rows."""
        states = state.split(self._state_sizes, -1) if self.state_size else None
        masks = None if mask is None else mask.split(self._action_sizes, -2)
        for i, raw in enumerate(self.team.by_group(observation)):
            group = self.groups[i]
            group_state = group.to_rows(states[i]) if states else state
            group_mask = group.mask_rows(masks[i]) if masks else None
            yield group, group.scale(raw), group_state, group_mask

    def _global_state(
        self, observation: Tensor, scaled: list[Tensor], state: Tensor | None
    ) -> Tensor | None:
        """Build the input of centralised critics. A truncated agent still counts as present."""
        if not self.centralized:
            return None
        present = self._status(observation, AGE) != ABSENT
        present = (present | (self._status(observation, TRUNCATED) != 0)).to(scaled[0].dtype)
        if self.critic_input is not None:
            return torch.cat([self.critic_input(state), present], -1)
        pairs = zip(scaled, self._by_group(present), strict=True)
        return torch.cat(
            [*((x * flag.unsqueeze(-1)).flatten(-2) for x, flag in pairs), present], -1
        )

    def _status(self, observation: Tensor, row: int) -> Tensor:
        return self.team.status(observation)[..., row, :]

    def _by_group(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(list(self.team.sizes), -1)

    def normalizers(self) -> dict[str, Any]:
        has_any = any(group.normalizer is not None for group in self.groups)
        own = {"observation": _GroupNormalizers(self)} if has_any else {}
        return super().normalizers() | own

    def critic_part(self) -> nn.Module:
        return nn.ModuleList(group.critic for group in self.groups)

    def actor_parameters(self) -> list[nn.Parameter]:
        return [p for group in self.groups for p in group.actor_parameters()]

    def critic_parameters(self) -> list[nn.Parameter]:
        return [p for group in self.groups for p in group.critic_parameters()]


class GroupPolicy(ActorCriticPolicy):
    """One group's networks. Its inputs are already scaled, with a row per env and agent."""

    identities: Tensor

    def __init__(
        self,
        group: Group,
        network: NetworkConfig,
        agent_id: bool,
        global_state: spaces.Space | None,
        **head: Any,
    ) -> None:
        self.count = len(group.agents)
        self._id_size = self.count if agent_id and self.count > 1 else 0
        own = group.observations.space
        if global_state is not None:  # the critic is told which agent's value to estimate
            whole = spaces.Tuple([global_state, own, spaces.Discrete(self.count)])
            head["critic_space"] = space_to_plain(whole)
        super().__init__(own, group.actions.space, network, **head)
        if global_state is not None:
            self.critic_input = nn.Identity()  # type: ignore[assignment]
        self._mask_shape = self.actions.exists.shape if self.actions.mask_size else None
        self.register_buffer("identities", torch.eye(self.count), persistent=False)

    def _build_features(
        self, network: NetworkConfig, codec: ObservationCodec, outputs: int
    ) -> Body:
        if codec is not self.observations or not self._id_size:
            return super()._build_features(network, codec, outputs)
        encoder, size = build_encoder(codec, network)
        body = build_body(size + self._id_size, network.hidden, network, outputs)
        return Body(
            [*(_EncoderWithAgentId(x, codec.size) for x in encoder), *body.layers], body.size
        )

    def scale(self, observation: Tensor) -> Tensor:
        """Scale flat encoded observations, as `prepare` does in other policies."""
        return super().prepare(observation.unflatten(-1, self.observations.shape))

    def prepare(self, observation: Tensor) -> Tensor:
        return observation

    def actor_rows(self, scaled: Tensor) -> Tensor:
        """Build the actor's input from scaled observations `[..., env, agent, size]`."""
        if self._id_size:
            scaled = torch.cat([scaled, self.identities.expand(*scaled.shape[:-1], -1)], -1)
        return scaled.flatten(-3, -2)

    def critic_rows(self, scaled: Tensor, global_state: Tensor | None) -> Tensor | None:
        """Build a centralised critic's input, or return None if there is no global state."""
        if global_state is None:
            return None
        shape = (*scaled.shape[:-1], -1)
        parts = [global_state.unsqueeze(-2).expand(shape), scaled, self.identities.expand(shape)]
        return torch.cat(parts, -1).flatten(-3, -2)

    def mask_rows(self, mask: Tensor) -> Tensor | None:
        """Reshape the group's part of a team's mask to `[..., env * agent, dimension, choice]`."""
        if self._mask_shape is None:
            return None
        size, width = self._mask_shape
        return mask[..., :width].unflatten(-2, (self.count, size)).flatten(-4, -3)

    def to_rows(self, x: Tensor) -> Tensor:
        """Reshape `[..., env, agent * size]` to `[..., env * agent, size]`."""
        return x.unflatten(-1, (self.count, x.shape[-1] // self.count)).flatten(-3, -2)

    def from_rows(self, rows: Tensor) -> Tensor:
        """Invert `to_rows`."""
        return rows.unflatten(-2, (rows.shape[-2] // self.count, self.count)).flatten(-2)

    def by_agent(self, values: Tensor) -> Tensor:
        """Reshape `[..., env * agent]` to `[..., env, agent]`."""
        return values.unflatten(-1, (-1, self.count))


class _EncoderWithAgentId(nn.Module):
    """Encodes the first `size` inputs, and appends the rest, an agent's id, unchanged."""

    def __init__(self, encoder: nn.Module, size: int) -> None:
        super().__init__()
        self.encoder, self.size = encoder, size

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.encoder(x[..., : self.size]), x[..., self.size :]], -1)


class _GroupNormalizers:
    """Updates each group's normaliser with the observations of its agents that are present."""

    is_auto = False  # so no rollout is held back for a later update

    def __init__(self, policy: TeamPolicy) -> None:
        self._team, self._groups = policy.team, policy.groups

    def update(
        self, x: Tensor, sum_over_ranks: SumOverRanks = lambda x: x, valid: Tensor | None = None
    ) -> None:
        playing = self._team.status(x)[:, AGE] != ABSENT
        playing = playing if valid is None else playing & valid.reshape(-1, 1)
        parts = self._team.by_group(x), playing.split(list(self._team.sizes), -1)
        for group, raw, flags in zip(self._groups, *parts, strict=True):
            if group.normalizer is not None:
                group.normalizer.update(raw.flatten(0, 1), sum_over_ranks, flags)
