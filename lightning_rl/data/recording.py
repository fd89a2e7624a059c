"""Writing steps into a rollout's arrays."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.arrays import Array, is_finite, namespace, to_numpy
from lightning_rl.envs.batched import Observed, Step
from lightning_rl.envs.goals import infos
from lightning_rl.envs.observations import ObservationCodec


class Transition(NamedTuple):
    """One step of every env, `[env, ...]`. Arrays are the env's kind; states are the policy's."""

    observed: Observed
    state: Tensor
    action: Array
    step: Step
    next_state: Tensor
    episode_step: Array

    @property
    def observation(self) -> Tensor:
        return torch.as_tensor(self.observed.observation, device=self.state.device)

    @property
    def active(self) -> Tensor:
        """Which envs were playing an episode, in `Collector.play_episodes`."""
        return torch.as_tensor(self.step.valid, device=self.state.device)


class Recording:
    """The arrays of one rollout, allocated whole where the env's are, and filled step by step."""

    def __init__(self, steps: int, first: Transition) -> None:
        self.length, self._steps = 0, steps
        observed, state, action, step, _, episode_step = first
        xp, device = namespace(action), action.device

        def rows(row: Array, count: int = steps, dtype: Any = None) -> Array:
            return xp.empty((count, *row.shape), dtype=dtype or row.dtype, device=device)

        # For each field of `Observed`: `steps + 1` rows to act on, then each step's `final` row.
        # Being one array, they are checked for NaN in one call.
        self._shown = {i: rows(x, 2 * steps + 1) for i, x in enumerate(observed) if x is not None}
        for i, shown in self._shown.items():
            shown[0] = observed[i]
        self._action, self._reward = rows(action), rows(step.reward, dtype=xp.float32)
        self._terminated, self._truncated = rows(step.terminated), rows(step.truncated)
        self._episode_step = rows(episode_step)
        self._valid: Array = None if step.valid is None else rows(step.valid)
        self._info: Array = None if step.info is None else rows(step.info)
        if state.numel():
            self._state, self._next_state = state.new_empty((2, steps, *state.shape))
        else:
            self._state = self._next_state = _no_states(
                steps, len(action), state.dtype, state.device
            )

    def add(self, transition: Transition) -> None:
        _, state, action, step, next_state, episode_step = transition
        t = self.length
        for i, shown in self._shown.items():
            shown[t + 1], shown[t - self._steps] = step.observed[i], step.final[i]
        self._action[t], self._reward[t], self._episode_step[t] = action, step.reward, episode_step
        self._terminated[t], self._truncated[t] = step.terminated, step.truncated
        if self._valid is not None:
            self._valid[t] = step.valid
        if self._info is not None:
            self._info[t] = step.info
        if self._state is not self._next_state:
            self._state[t], self._next_state[t] = state, next_state
        self.length = t + 1

    def rollout(self, tensor: Callable[[Array], Tensor]) -> Rollout:
        """All the steps, with each array made a tensor by `tensor`."""
        observed: list[Any] = [None] * len(Observed._fields)
        final = observed.copy()
        for i, shown in self._shown.items():
            observed[i], final[i] = tensor(shown[: self._steps]), tensor(shown[-self._steps :])
        return Rollout(
            observation=observed[0],
            state=self._state,
            action=tensor(self._action),
            reward=tensor(self._reward),
            terminated=tensor(self._terminated),
            truncated=tensor(self._truncated),
            next_observation=final[0],
            next_state=self._next_state,
            episode_step=tensor(self._episode_step),
            valid=None if self._valid is None else tensor(self._valid),
            action_mask=observed[1],
            next_action_mask=final[1],
            extras={} if self._info is None else {infos.EXTRA: tensor(self._info)},
            critic_observation=observed[2],
            next_critic_observation=final[2],
        )

    def is_finite(self) -> bool:
        """Whether every observation, reward and action is finite; call it after the last step."""
        return all(map(is_finite, (*self._shown.values(), self._reward, self._action)))

    def first_non_finite(self, codec: ObservationCodec) -> tuple[int, int, str | None] | None:
        """After how many steps, and in which env, a value was first not finite, and its field.

        The field is None for the policy's action.
        """
        t = self.length
        # In the order in which they come about within a step.
        fields = [("action", 1, self._action[:t]), ("reward", 1, self._reward[:t])]
        for i, shown in self._shown.items():
            name = Observed._fields[i]
            fields += [(name, 1, shown[-self._steps :][:t]), (name, 0, shown[: t + 1])]
        found = []
        for name, first_step, rows in fields:
            if len(rows) and not is_finite(rows):
                values = to_numpy(rows)
                row, env = np.argwhere(~np.isfinite(values))[0, :2].tolist()
                found.append((first_step + row, env, _describe(name, values[row, env], codec)))
        return min(found, key=lambda fault: fault[0], default=None)


@functools.lru_cache(8)
def _no_states(steps: int, envs: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Making even an empty tensor costs as much as recording a step of a few envs."""
    with torch.inference_mode(False):
        return torch.empty(steps, envs, 0, dtype=dtype, device=device)


def _describe(name: str, value: np.ndarray, codec: ObservationCodec) -> str | None:
    if name == "observation":
        return codec.describe_non_finite(value)
    if name == "critic_observation":
        column = int(np.isfinite(value).argmin())
        return f"observation['critic'][{column}] = {value.flat[column]}"
    return f"reward = {value}" if name == "reward" else None
