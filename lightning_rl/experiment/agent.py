"""A trained policy, ready to drive an environment."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.checkpoint import restore_policy
from lightning_rl.envs.masks import mask_in_observation
from lightning_rl.errors import InputError
from lightning_rl.experiment.saved import open_saved
from lightning_rl.nn.policy import Policy
from lightning_rl.plugins import only_imports

logger = logging.getLogger(__name__)


class Agent:
    """Takes one env's raw observations and gives actions for its `step`."""

    def __init__(self, policy: Policy, config: dict[str, Any] | None = None) -> None:
        self.policy = policy.eval()
        self.config = config  # as its checkpoint stored it
        self._generator = torch.Generator(policy.device)
        self._generator.seed()
        self._warns_of_no_mask = policy.expects_mask
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Clear the policy's memory for a new episode; `seed` makes sampled actions repeatable."""
        self._state: Tensor | None = None
        if seed is not None:
            self._generator.manual_seed(seed)

    def act(self, observation: Any, *, action_mask: Any = None, greedy: bool = True) -> Any:
        """A member of the action space. Pass `info["action_mask"]` if the env offers one."""
        masks = None if action_mask is None else [action_mask]
        return self.act_batch([observation], action_masks=masks, greedy=greedy)[0]

    @torch.no_grad()
    def act_batch(
        self,
        observations: Sequence[Any],
        *,
        action_masks: Sequence[Any] | None = None,
        starts: Sequence[bool] | None = None,
        greedy: bool = True,
    ) -> np.ndarray:
        """One action for each observation, in one pass through the network.

        A policy with memory keeps one for each row, which it clears where `starts` is true.
        """
        policy, count = self.policy, len(observations)
        if isinstance(observations, Mapping):
            raise InputError("act_batch takes a list of observations, not a dict of batches")
        for name, given in (("action_masks", action_masks), ("starts", starts)):
            if given is not None and len(given) != count:
                raise InputError(f"{name} has {len(given)} entries, for {count} observations")
        if not count:
            return policy.actions.decode(np.zeros((0, policy.actions.size)))
        encoded = self._stack([policy.observations.encode(one) for one in observations])
        policy.check_observations(encoded)
        if action_masks is None and policy.expects_mask:
            source = mask_in_observation(observations[0], policy.actions.space)
            action_masks = source and [one[source.name] for one in observations]
        state, generator = self._memory(count, starts), None if greedy else self._generator
        action, self._state = policy(encoded, state, self._masks(action_masks), generator)
        return policy.actions.decode(action.cpu().numpy())

    def _memory(self, count: int, starts: Sequence[bool] | None) -> Tensor:
        if self._state is None or not self._state.numel():  # PICO's has no fixed size
            return self.policy.initial_state(count)
        if len(self._state) != count:
            raise InputError(
                f"this agent remembers {len(self._state)} episodes and was given {count} "
                "observations; call reset() before changing their number"
            )
        if starts is None:
            return self._state
        return self._state.masked_fill(self._stack([[bool(x)] for x in starts]), 0)

    def _masks(self, masks: Sequence[Any] | None) -> Tensor | None:
        if masks is not None:
            return self._stack([self.policy.actions.encode_mask(mask) for mask in masks])
        if self._warns_of_no_mask:
            self._warns_of_no_mask = False
            logger.warning(
                "this agent was trained with action masks and was given none, so it may choose "
                "a forbidden action; call act(observation, action_mask=info['action_mask'])"
            )
        return None

    def _stack(self, rows: list[Any]) -> Tensor:
        return torch.as_tensor(np.array(rows), device=self.policy.device)


def load(checkpoint: str | Path, *, allow_imports: bool | Collection[str] = False) -> Agent:
    """The agent in a checkpoint file (or an MLflow run's best), on the CPU.

    A policy with a part of the user's own needs that code imported, which runs it. That is refused
    unless `allow_imports` is True or lists the part's module or file.
    """
    saved = open_saved(checkpoint)
    if allow_imports is True:
        return Agent(restore_policy(saved.checkpoint), saved.config)
    with only_imports(allow_imports or ()):
        return Agent(restore_policy(saved.checkpoint), saved.config)
