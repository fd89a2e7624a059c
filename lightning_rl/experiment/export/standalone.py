"""A policy together with its codecs, as one module of tensor operations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.envs.actions import ActionCodec, TeamActionCodec
from lightning_rl.errors import InputError
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.team import TeamPolicy


class Port(NamedTuple):
    """An input or output; `shape` is that of one row of the batch."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    def zeros(self, batch: int) -> Tensor:
        return torch.from_numpy(np.zeros((batch, *self.shape), self.dtype))


class StandalonePolicy(nn.Module):
    """Takes the tensors of `inputs` and gives those of `outputs`, acting as `Agent.act` does."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.inputs = list(_ports(policy.observations.space, "observation"))
        self.outputs = list(_ports(policy.actions.space, "action"))
        if len({port.name for port in self.inputs}) < len(self.inputs):
            raise InputError(f"two fields of {policy.observations.space} have one dotted name")
        self._leaves = [part.space for part in policy.observations.parts]
        self._has_memory = _has_memory(policy)
        if self._has_memory:
            self.inputs.append(Port("state", "float32", (policy.state_size,)))
            self.outputs.append(Port("next_state", "float32", (policy.state_size,)))
        if policy.expects_mask:
            self.inputs.append(Port("action_mask", "int8", (sum(policy.actions.choices or ()),)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy, count = self.policy, len(self._leaves)
        parts = [_encode(x, leaf) for x, leaf in zip(inputs[:count], self._leaves, strict=True)]
        observation = torch.cat(parts, 1).reshape(-1, *policy.observations.shape)
        state = inputs[count] if self._has_memory else policy.initial_state(observation.shape[0])
        mask = _encode_mask(inputs[-1], policy.actions) if policy.expects_mask else None
        action, state = policy(observation, state, mask)
        action = _decode(action, policy.actions)
        return (action, state) if self._has_memory else (action,)


class StandaloneTeam(nn.Module):
    """The same for a team, with an observation, a mask and an action for each agent."""

    def __init__(self, policy: TeamPolicy) -> None:
        super().__init__()
        self.policy = policy
        assert isinstance(policy.actions, TeamActionCodec)
        self._agents, self._widest = list(policy.actions.columns()), policy.actions.exists.shape[1]
        self.inputs = list(_ports(policy.team.observation_space["agents"], "observation"))
        self.outputs = list(_ports(policy.actions.space, "action"))
        self._leaves = [part.space for part in policy.observations.parts[:-1]]
        if policy.state_size:
            self.inputs.append(Port("state", "float32", (policy.state_size,)))
            self.outputs.append(Port("next_state", "float32", (policy.state_size,)))
        for name, codec, _ in self._agents:
            if policy.expects_mask and codec.choices:
                self.inputs.append(Port(f"action_mask.{name}", "int8", (sum(codec.choices),)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy, given, batch = self.policy, iter(inputs), inputs[0].shape[0]
        parts = [_encode(next(given), leaf) for leaf in self._leaves]
        all_playing = torch.zeros(batch, 4 * len(self._agents))
        state = next(given) if policy.state_size else policy.initial_state(batch)
        mask = None
        if policy.expects_mask:
            masks = [
                _encode_mask(next(given), codec, self._widest)
                if codec.choices
                else torch.ones(batch, codec.size, self._widest, dtype=torch.bool)
                for _, codec, _ in self._agents
            ]
            mask = torch.cat(masks, 1)
        action, state = policy(torch.cat([*parts, all_playing], 1), state, mask)
        actions = tuple(_decode(action[:, own], codec) for _, codec, own in self._agents)
        return (*actions, state) if policy.state_size else actions


def _ports(space: spaces.Space, name: str) -> Iterator[Port]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _ports(child, f"{name}.{key}")
    else:
        yield Port(name, str(space.dtype), tuple(map(int, space.shape or ())))


@torch.no_grad()
def _has_memory(policy: Policy) -> bool:
    """A state that only exploration uses, such as an ensemble's member, is handed straight back."""
    state = policy.initial_state(1)
    _, new_state = policy(torch.zeros(1, *policy.observations.shape), state)
    return policy.state_size > 0 and new_state is not state


def _encode(x: Tensor, space: spaces.Space) -> Tensor:
    """`gymnasium.spaces.flatten` for a batch."""
    x = x.reshape(x.shape[0], -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        ranges = zip(np.ravel(space.start).tolist(), counts.tolist(), strict=True)
        values = torch.cat([torch.arange(start, start + count) for start, count in ranges])
        x = x.long()[:, torch.from_numpy(np.repeat(np.arange(len(counts)), counts))] == values
    return x.float()


def _encode_mask(mask: Tensor, codec: ActionCodec, width: int = 0) -> Tensor:
    """`ActionCodec.encode_mask` for a batch of flat masks."""
    choices = list(codec.choices or ())
    rows = mask.float().split(choices, 1)
    padded = [nn.functional.pad(row, (0, max(*choices, width) - row.shape[1])) for row in rows]
    return torch.stack(padded, 1) != 0


def _decode(action: Tensor, codec: ActionCodec) -> Tensor:
    """`ActionCodec.decode` in tensors."""
    space = codec.space
    dtype = getattr(torch, str(space.dtype))
    if isinstance(space, spaces.Box):
        exact = dtype if dtype == torch.float32 else torch.float64
        offset, scale, low, high = (
            torch.tensor(x.ravel().tolist(), dtype=exact)
            for x in (codec.offset, codec.scale, space.low, space.high)
        )
        action = offset + scale * action.to(exact)
        action = (action if dtype.is_floating_point else action.round()).clamp(low, high)
    else:
        action = action + torch.tensor(codec.offset.tolist())
    return action.reshape(-1, *(space.shape or ())).to(dtype)
