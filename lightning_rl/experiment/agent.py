"""A trained policy, ready to drive an environment."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.checkpoint import restore_policy
from lightning_rl.envs.masks import agent_mask, mask_in_observation
from lightning_rl.envs.team import ABSENT, AGE
from lightning_rl.errors import InputError, suggestion
from lightning_rl.experiment.saved import open_saved
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.team import TeamPolicy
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
        """Start a new episode, by clearing a recurrent policy's hidden state.

        Args:
            seed: If given, the actions that are sampled from now on are repeatable.
        """
        self._state: Tensor | None = None
        if seed is not None:
            self._generator.manual_seed(seed)

    def act(self, observation: Any, *, action_mask: Any = None, greedy: bool | None = None) -> Any:
        """Choose an action.

        Args:
            observation: As the env's `reset` or `step` returned it.
            action_mask: `info["action_mask"]`, if the env offers one.
            greedy: True takes the policy's best action, and False samples. By default it is greedy,
                unless training scored the policy with sampling. PICO samples.

        Returns:
            A member of the action space.
        """
        masks = None if action_mask is None else [action_mask]
        return self.act_batch([observation], action_masks=masks, greedy=greedy)[0]

    @torch.no_grad()
    def act_batch(
        self,
        observations: Sequence[Any],
        *,
        action_masks: Sequence[Any] | None = None,
        starts: Sequence[bool] | None = None,
        greedy: bool | None = None,
    ) -> np.ndarray:
        """Choose an action for each of several envs, in one pass through the network.

        Args:
            observations: One for each env. A recurrent policy keeps a hidden state for each.
            action_masks: Each env's `info["action_mask"]`, if it offers one.
            starts: True where an episode begins, which clears that env's hidden state.
            greedy: As for `act`.

        Returns:
            The actions, `[env, ...]`.
        """
        policy, count = self.policy, len(observations)
        _check_batch(observations, action_masks, starts)
        if not count:
            return policy.actions.decode(np.zeros((0, policy.actions.size)))
        encoded = self._stack([policy.observations.encode(one) for one in observations])
        policy.check_observations(encoded)
        if action_masks is None and policy.expects_mask:
            source = mask_in_observation(observations[0], policy.actions.space)
            action_masks = source and [one[source.name] for one in observations]
        state, generator = self._hidden_state(count, starts), self._sampler(greedy)
        action, self._state = policy(encoded, state, self._masks(action_masks), generator)
        return policy.actions.decode(action.cpu().numpy())

    def _sampler(self, greedy: bool | None) -> torch.Generator | None:
        is_greedy = self.policy.is_greedy_by_default if greedy is None else greedy
        return None if is_greedy else self._generator

    def _hidden_state(self, count: int, starts: Sequence[bool] | None) -> Tensor:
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
        self._warn_of_no_mask()
        return None

    def _warn_of_no_mask(self) -> None:
        if self._warns_of_no_mask:
            self._warns_of_no_mask = False
            logger.warning(
                "this agent was trained with action masks and was given none, so it may choose "
                "a forbidden action; call act(observation, action_mask=info['action_mask'])"
            )

    def _stack(self, rows: list[Any]) -> Tensor:
        return torch.as_tensor(np.array(rows), device=self.policy.device)


class TeamAgent(Agent):
    """Takes a dict of observations by agent, and gives the actions of the agents that it names."""

    policy: TeamPolicy

    def reset(self, seed: int | None = None, *, agents: Collection[Any] | None = None) -> None:
        """Clear every agent's memory for a new episode, or only that of `agents`, which rejoin."""
        kept = None if agents is None else self._state
        super().reset(seed)
        if kept is not None:
            self._state = kept.masked_fill(self._owned_by([self._names(agents or ())]), 0)

    def act(self, observation: Any, *, action_mask: Any = None, greedy: bool | None = None) -> Any:
        """`action_mask` is a dict by agent too. An agent that is not named keeps its memory."""
        return super().act(observation, action_mask=action_mask, greedy=greedy)

    @torch.no_grad()
    def act_batch(
        self,
        observations: Sequence[Any],
        *,
        action_masks: Sequence[Any] | None = None,
        starts: Sequence[bool] | None = None,
        greedy: bool | None = None,
    ) -> np.ndarray:
        """A dict of actions for each env's dict of observations."""
        policy, count = self.policy, len(observations)
        _check_batch(observations, action_masks, starts)
        if not count:
            return np.zeros(0, object)
        named = [self._by_name(one, "observations") for one in observations]
        encoded = self._stack([self._encode(one) for one in named])
        masks = None
        if action_masks is not None or policy.expects_mask:
            pairs = zip(
                named, [None] * count if action_masks is None else action_masks, strict=True
            )
            masks = self._stack([self._mask(*pair) for pair in pairs])
        state, generator = self._hidden_state(count, starts), self._sampler(greedy)
        action, new_state = policy(encoded, state, masks, generator)
        self._state = torch.where(self._owned_by(named), new_state, state)
        rows = zip(observations, policy.actions.decode(action.cpu().numpy()), strict=True)
        return np.array([{agent: row[str(agent)] for agent in one} for one, row in rows], object)

    def _names(self, agents: Collection[Any]) -> list[str]:
        names, known = list(map(str, agents)), self.policy.team.agents
        for name in names:
            if name not in known:
                hint = suggestion(name, known)
                raise InputError(f"unknown agent '{name}'{hint}; the team is {', '.join(known)}")
        return names

    def _by_name(self, given: Any, what: str) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            raise InputError(
                f"this agent was trained on a multi-agent env, so its {what} are a dict by agent, "
                f"such as {{'{self.policy.team.agents[0]}': ...}}, not a {type(given).__name__}"
            )
        return dict(zip(self._names(given), given.values(), strict=True))

    def _encode(self, observations: dict[str, Any]) -> np.ndarray:
        team = self.policy.team
        status = np.zeros((4, len(team.agents)), np.float32)
        status[AGE] = [0 if name in observations else ABSENT for name in team.agents]
        return self.policy.observations.encode(
            {"agents": team.blanks() | observations, "status": status}
        )

    def _mask(self, observations: dict[str, Any], given: Any) -> np.ndarray:
        masks = {
            name: agent_mask(one, {}, self.policy.team.group_of[name].actions.space)
            for name, one in observations.items()
        }
        if given is not None:
            masks |= self._by_name(given, "action masks")
        chooses = any(self.policy.team.group_of[name].actions.mask_size for name in observations)
        if chooses and all(mask is None for mask in masks.values()):
            self._warn_of_no_mask()
        # An env's last observations include those of agents that have ended, and may do nothing.
        return self.policy.actions.encode_mask(masks, has_ended=True)

    def _owned_by(self, names: Sequence[Collection[str]]) -> Tensor:
        """For each env, which numbers of the team's memory are these agents'."""
        agents, widths = self.policy.team.agents, self.policy.state_widths
        return self._stack([np.repeat([x in own for x in agents], widths) for own in names])


def _check_batch(observations: Sequence[Any], masks: Any, starts: Any) -> None:
    if isinstance(observations, Mapping):
        raise InputError("act_batch takes a list of observations, not a dict of batches")
    for name, given in (("action_masks", masks), ("starts", starts)):
        count = len(observations)
        if given is not None and len(given) != count:
            raise InputError(f"{name} has {len(given)} entries, for {count} observations")


def load(
    checkpoint: str | Path,
    overrides: Sequence[str] = (),
    *,
    allow_imports: bool | Collection[str] = False,
) -> Agent:
    """Load a trained agent onto the CPU. It needs no env.

    Args:
        checkpoint: A checkpoint, or an MLflow run id for its best.
        overrides: Only `tracking.uri=...`, to find a run, and the network's masked arguments.
        allow_imports: A policy with a part of your own needs that code imported, which runs it.
            That is refused unless this is True, or lists the part's module or file.
    """
    saved = open_saved(checkpoint, overrides)
    if allow_imports is True:
        policy = restore_policy(saved.checkpoint)
    else:
        with only_imports(allow_imports or ()):
            policy = restore_policy(saved.checkpoint)
    return (TeamAgent if isinstance(policy, TeamPolicy) else Agent)(policy, saved.config)
