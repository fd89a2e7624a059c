"""A trained policy, ready to drive an environment."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from lightning_rl.data.checkpoint import restore_policy
from lightning_rl.experiment.saved import open_saved
from lightning_rl.nn.policy import Policy
from lightning_rl.plugins import only_imports

logger = logging.getLogger(__name__)


class Agent:
    """Takes one env's raw observations and gives actions for its `step`."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy.eval()
        self._generator = torch.Generator(policy.device)
        self._generator.seed()
        self._warns_of_no_mask = policy.expects_mask
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Clear the policy's memory for a new episode; `seed` makes sampled actions repeatable."""
        self._state = self.policy.initial_state(1)
        if seed is not None:
            self._generator.manual_seed(seed)

    @torch.no_grad()
    def act(self, observation: Any, *, action_mask: Any = None, greedy: bool = True) -> Any:
        """A member of the action space. Pass `info["action_mask"]` if the env offers one."""
        policy, mask = self.policy, None
        if action_mask is not None:
            mask = self._batch_of_one(policy.actions.encode_mask(action_mask))
        elif self._warns_of_no_mask:
            self._warns_of_no_mask = False
            logger.warning(
                "this agent was trained with action masks and was given none, so it may choose "
                "a forbidden action; call act(observation, action_mask=info['action_mask'])"
            )
        encoded = self._batch_of_one(policy.observations.encode(observation))
        action, self._state = policy(
            encoded, self._state, mask, None if greedy else self._generator
        )
        return policy.actions.decode(action.cpu().numpy())[0]

    def _batch_of_one(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(array, device=self._state.device).unsqueeze(0)


def load(checkpoint: str | Path, *, allow_imports: bool | Collection[str] = False) -> Agent:
    """The agent in a checkpoint file (or an MLflow run's best), on the CPU.

    A policy with a part of the user's own needs that code imported, which runs it. That is refused
    unless `allow_imports` is True or lists the part's module or file.
    """
    saved = open_saved(checkpoint)
    if allow_imports is True:
        return Agent(restore_policy(saved.checkpoint))
    with only_imports(allow_imports or ()):
        return Agent(restore_policy(saved.checkpoint))
