"""Writing steps into a rollout's arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.rollout import GOAL_INFO, Rollout
from lightning_rl.envs.arrays import Array, is_finite, namespace, to_numpy
from lightning_rl.envs.batched import Observed, Step
from lightning_rl.envs.observations import ObservationCodec


class Transition(NamedTuple):
    """One step of every env, `[env, ...]`. Arrays are of the env's kind, and states are tensors."""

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


class RolloutWriter:
    """The arrays of one rollout, allocated whole where the env's are, and filled step by step."""

    def __init__(self, steps: int, first: Transition) -> None:
        self.length, self._steps = 0, steps
        observed, state, action, step, _, episode_step = first
        xp, device = namespace(action), action.device

        def rows(row: Array, count: int = steps, dtype: Any = None) -> Array:
            return xp.empty((count, *row.shape), dtype=dtype or row.dtype, device=device)

        # For each field of `Observed`: `steps + 1` rows to act on, then each step's `final` row.
        # Being one array, they are checked for NaN in one call.
        self._observed: dict[str, Array] = {}
        for name, first_row in zip(Observed._fields, observed, strict=True):
            if first_row is not None:
                self._observed[name] = rows(first_row, 2 * steps + 1)
                self._observed[name][0] = first_row
        self._action, self._reward = rows(action), rows(step.reward, dtype=xp.float32)
        self._terminated, self._truncated = rows(step.terminated), rows(step.truncated)
        self._episode_step = rows(episode_step)
        self._valid: Array = None if step.valid is None else rows(step.valid)
        self._info: Array = None if step.info is None else rows(step.info)
        self._state = self._next_state = state.new_empty((steps, *state.shape))
        if state.numel():
            self._next_state = torch.empty_like(self._state)

    def add(self, transition: Transition) -> None:
        """Write the next step."""
        _, state, action, step, next_state, episode_step = transition
        t = self.length
        for name, rows in self._observed.items():
            rows[t + 1] = getattr(step.observed, name)
            rows[t - self._steps] = getattr(step.final, name)
        self._action[t], self._reward[t], self._episode_step[t] = action, step.reward, episode_step
        self._terminated[t], self._truncated[t] = step.terminated, step.truncated
        if self._valid is not None:
            self._valid[t] = step.valid
        if self._info is not None:
            self._info[t] = step.info
        if state.numel():
            self._state[t], self._next_state[t] = state, next_state
        self.length = t + 1

    def rollout(self, tensor: Callable[[Array], Tensor]) -> Rollout:
        """Return all the steps, with each array made a tensor by `tensor`."""
        observed: dict[str, Any] = {}
        for name, rows in self._observed.items():
            observed[name] = tensor(rows[: self._steps])
            observed[f"next_{name}"] = tensor(rows[-self._steps :])
        return Rollout(
            state=self._state,
            action=tensor(self._action),
            reward=tensor(self._reward),
            terminated=tensor(self._terminated),
            truncated=tensor(self._truncated),
            next_state=self._next_state,
            episode_step=tensor(self._episode_step),
            valid=None if self._valid is None else tensor(self._valid),
            extras={} if self._info is None else {GOAL_INFO: tensor(self._info)},
            **observed,
        )

    def is_finite(self) -> bool:
        """Whether every observation, reward and action is finite; call it after the last step."""
        return all(map(is_finite, (*self._observed.values(), self._reward, self._action)))

    def first_non_finite(self, codec: ObservationCodec) -> tuple[int, int, str | None] | None:
        """After how many steps, and in which env, a value was first not finite, and its field.

        The field is None for the policy's action.
        """
        t = self.length
        # In the order in which they are computed within a step.
        fields = [("action", 1, self._action[:t]), ("reward", 1, self._reward[:t])]
        for name, rows in self._observed.items():
            fields += [(name, 1, rows[-self._steps :][:t]), (name, 0, rows[: t + 1])]
        found = []
        for name, first_step, rows in fields:
            if len(rows) and not is_finite(rows):
                values = to_numpy(rows)
                row, env = np.argwhere(~np.isfinite(values))[0, :2].tolist()
                found.append((first_step + row, env, _describe(name, values[row, env], codec)))
        return min(found, key=lambda fault: fault[0], default=None)


def _describe(name: str, value: np.ndarray, codec: ObservationCodec) -> str | None:
    if name == "observation":
        return codec.describe_non_finite(value)
    if name == "critic_observation":
        column = int(np.isfinite(value).argmin())
        return f"observation['critic'][{column}] = {value.flat[column]}"
    return f"reward = {value}" if name == "reward" else None
