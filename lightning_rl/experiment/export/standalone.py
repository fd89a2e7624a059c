"""A policy together with its codecs, as one module of tensor operations."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lightning_rl.envs.actions import ActionCodec, TeamActionCodec
from lightning_rl.envs.observations import ObservationCodec, Part
from lightning_rl.envs.spaces import children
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
    """Maps the tensors of `inputs` to those of `outputs`, acting as `Agent.act` does.

    A team has an observation, a mask and an action for each agent, and all agents are present.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        space, parts = policy.observations.space, policy.observations.parts
        self._agents = [("action_mask", policy.actions, slice(None))]
        self._status_size = 0
        if isinstance(policy, TeamPolicy):
            assert isinstance(policy.actions, TeamActionCodec)
            *parts, status = parts
            space, self._status_size = policy.team.observation_space["agents"], prod(status.shape)
            self._agents = [(f"action_mask.{x[0]}", *x[1:]) for x in policy.actions.columns()]
        self._parts = parts
        self._dtype = torch.float64 if policy.observations.dtype == np.float64 else torch.float32
        self.inputs = list(_ports(space, "observation"))
        self.outputs = list(_ports(policy.actions.space, "action"))
        if len({port.name for port in self.inputs}) < len(self.inputs):
            raise InputError(f"two fields of {space} have the same dotted name")
        self._has_state = _has_state(policy)
        if self._has_state:
            self.inputs.append(Port("state", "float32", (policy.state_size,)))
            self.outputs.append(Port("next_state", "float32", (policy.state_size,)))
        for name, codec, _ in self._agents:
            if policy.expects_mask and codec.mask_size:
                self.inputs.append(Port(name, "int8", (codec.mask_size,)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy, given, batch = self.policy, iter(inputs), inputs[0].shape[0]
        parts = [x for part in self._parts for x in _encode_part(part, given, self._dtype)]
        if self._status_size:  # zeros mean that every agent is present
            parts.append(torch.zeros(batch, self._status_size, dtype=self._dtype))
        observation = torch.cat(parts, 1).reshape(-1, *policy.observations.shape)
        state = next(given) if self._has_state else policy.initial_state(batch)
        mask = None
        if policy.expects_mask:
            flat = [next(given) for _, codec, _ in self._agents if codec.mask_size]
            mask = _encode_mask(torch.cat(flat, 1), policy.actions)
        if policy.is_greedy_by_default:
            action, state = policy(observation, state, mask)
        else:
            with _NoiseInGraph():
                action, state = policy(observation, state, mask, torch.default_generator)
        actions = tuple(_decode(action[:, x], leaf) for _, leaf, x in policy.actions.leaves())
        return (*actions, state) if self._has_state else actions


class _NoiseInGraph(TorchFunctionMode):
    """Turns draws from a generator, which a graph cannot hold, into the runtime's own."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = {key: x for key, x in (kwargs or {}).items() if key != "generator"}
        if func is Tensor.exponential_ and len(args) == 1 and not kwargs:
            # A uniform draw of exactly 0 or 1 would make Gumbel noise infinite, beyond any mask.
            return args[0].copy_(-torch.rand_like(args[0]).clamp(1e-20, 1 - 2**-24).log())
        return func(*args, **kwargs)


def _ports(space: spaces.Space, name: str, slots: tuple[int, ...] = ()) -> Iterator[Port]:
    """A `Sequence` or `Graph` is padded to its `slots`, and has a count of the filled ones."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in children(space):
            yield from _ports(child, f"{name}.{key}", slots)
    elif isinstance(space, spaces.Sequence | spaces.Graph):
        for table in ObservationCodec(space).parts[0].tables:
            yield Port(f"{name}.num_{table.name}", "int64", ())
            if table.name == "edges":
                yield Port(f"{name}.edge_links", "int64", (table.slots, 2))
            if table.item:
                yield from _ports(table.item.space, f"{name}.{table.name}", (table.slots,))
    elif isinstance(space, spaces.Text):
        yield Port(name, "int32", (space.max_length,))
    else:
        yield Port(name, str(space.dtype), (*slots, *map(int, space.shape or ())))


@torch.no_grad()
def _has_state(policy: Policy) -> bool:
    """Whether greedy acting uses the state. An ensemble uses its state only to explore."""
    state = policy.initial_state(1)
    _, new_state = policy(torch.zeros(1, *policy.observations.shape), state)
    return policy.state_size > 0 and new_state is not state


def _encode_part(part: Part, given: Iterator[Tensor], dtype: torch.dtype) -> Iterator[Tensor]:
    """`Part.encode` for a batch, from the tensors of its `_ports`."""
    if not part.tables:
        yield _encode(next(given), part.space).to(dtype)
    for table in part.tables:
        is_filled = (torch.arange(table.slots) < next(given).unsqueeze(1)).unsqueeze(2)
        columns = [is_filled, *([next(given)] if table.name == "edges" else [])]
        for leaf in table.item.parts if table.item else ():
            items = _encode(next(given).flatten(0, 1), leaf.space)
            columns.append(items.unflatten(0, (-1, table.slots)))
        yield torch.cat([x.to(dtype) for x in columns], 2).where(is_filled, 0).flatten(1)


def _encode(x: Tensor, space: spaces.Space) -> Tensor:
    """`gymnasium.spaces.flatten` for a batch."""
    x = x.reshape(x.shape[0], -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        ranges = zip(np.ravel(space.start).tolist(), counts.tolist(), strict=True)
        values = torch.cat([torch.arange(start, start + count) for start, count in ranges])
        x = x.long()[:, torch.from_numpy(np.repeat(np.arange(len(counts)), counts))] == values
    return x


def _encode_mask(flat: Tensor, codec: ActionCodec) -> Tensor:
    """`ActionCodec.encode_mask` for a batch of flat masks."""
    tables = codec.exists, codec.in_flat_mask, codec.flat_mask_columns
    exists, in_flat_mask, columns = (torch.tensor(table.tolist()) for table in tables)
    return exists & ((flat.float() != 0)[:, columns] | ~in_flat_mask)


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
