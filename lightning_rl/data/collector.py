"""Stepping environments under a policy."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.episodes import Episodes, EpisodeTracker
from lightning_rl.data.recording import RolloutWriter, Transition
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.adapters import single
from lightning_rl.envs.arrays import Array, is_finite, like, to_numpy
from lightning_rl.envs.batched import BatchedEnv, NotRestored, Observed
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import RunError
from lightning_rl.nn.policy import Policy

logger = logging.getLogger(__name__)

Act = Callable[..., tuple[Tensor, Tensor]]  # `Policy.act`, or a faster form of it
Chooser = Callable[[Observed], tuple[Array, Tensor]]

_MOST_ENVS_A_PASS = 4096  # through the policy, on a CPU
_MOST_UNREAD_STEPS = 4096  # the tally puts off reading up to these, so short rollouts stay cheap


class Collector:
    """Owns the episodes in progress in `envs`, whose global indices are `indices`.

    The policy explores by drawing from `generator`, and is greedy without it. With envs on a
    device, nothing is read back from it until a rollout is complete.
    """

    _observed: Observed
    _state: Tensor

    def __init__(
        self,
        envs: BatchedEnv,
        policy: Policy,
        *,
        seed: int,
        indices: Sequence[int],
        name: str,
        generator: torch.Generator | None = None,
        act: Act = Policy.act,
    ) -> None:
        self.envs = envs
        self.policy = policy
        self.indices = indices
        self.act = act
        self._seed = seed
        self._name = name
        self._generator = generator
        self._device = policy.device
        self._is_wide = self._device.type == "cpu" and envs.num_envs > _MOST_ENVS_A_PASS
        self._episodes = EpisodeTracker(indices)
        self._steps = 0
        self._start_episodes()

    @property
    def env_device(self) -> torch.device | None:
        """Where the envs' tensors are; None if they give NumPy arrays."""
        return None if self._is_numpy else self._observed.observation.device

    def collect(self, steps: int) -> Rollout:
        """The next `steps` steps of every env."""
        writer = None
        try:
            with torch.no_grad():
                choose = self._chooser()
                for _ in range(steps):
                    transition = self._step(choose)
                    writer = writer or RolloutWriter(steps, transition)
                    writer.add(transition)
        except Exception:
            if writer:  # a value that is not finite is the cause of whatever failed after it
                self._check(writer)
            raise
        assert writer is not None
        if not writer.is_finite():
            self._check(writer)
        return self._finish(writer)

    def collect_episodes(self) -> Rollout:
        """One whole episode from each env, padded to the longest."""
        transitions = list(self.play_episodes(range(single.LONGEST_EPISODE)))
        writer = RolloutWriter(len(transitions), transitions[0])
        for transition in transitions:
            writer.add(transition)
        rollout = self._finish(writer)
        if not rollout.done.any(0).all():
            raise RunError(
                f"an episode of {self._name} has not ended after {len(transitions)} steps; "
                "whole-episode rollouts need env.max_episode_steps"
            )
        if not self.envs.can_idle:
            self.restart()
        return rollout

    @torch.no_grad()
    def play_episodes(self, steps: Iterable[int], count: int | None = None) -> Iterator[Transition]:
        """Step the first `count` envs, or all, to the end of an episode or of `steps`."""
        active = self._array(np.arange(self.envs.num_envs) < (count or self.envs.num_envs))
        for _ in steps:
            self.policy.check_observations(self._tensor(self._observed.observation))
            transition = self._step(self._choose, active)
            step = transition.step
            shown = (step.reward, step.final.observation, step.observed.observation)
            if not all(map(is_finite, (transition.action, *shown))):
                writer = RolloutWriter(1, transition)
                writer.add(transition)
                self._check(writer)
            yield transition
            if step.done is not None:
                active = active & ~step.done
                if not active.any():
                    return
        self._episodes.end(active, {})

    @property
    def episode_lengths(self) -> Array:
        """The steps so far in each env's current episode."""
        return self._episodes.lengths

    def take_episodes(self) -> Episodes:
        """The episodes that have ended since the last call."""
        return self._episodes.take()

    def restart(self) -> None:
        """Drop the episodes in progress, and start others from seeds not used before."""
        self._seed = derive_seed(self._seed, "fresh episodes", self._steps)
        self._start_episodes()

    def _start_episodes(self) -> None:
        self._observed = self.envs.reset(self._seed, self.indices)
        self._is_numpy = isinstance(self._observed.observation, np.ndarray)
        self._tensor: Callable[[Array], Tensor] = self._move
        if self._is_numpy and self._device.type == "cpu":
            self._tensor = torch.from_numpy
        self._state = self.policy.initial_state(self.envs.num_envs)
        lengths = np.zeros(self.envs.num_envs, np.int64)
        self._episodes.start(self._array(lengths), self._array(np.zeros(())))
        if not is_finite(self._observed.observation):
            rows = to_numpy(self._observed.observation)
            env = int(np.argwhere(~np.isfinite(rows))[0, 0])
            field = self.policy.observations.describe_non_finite(rows[env])
            raise self._non_finite(self._steps, env, field)

    def _arguments(self, observed: Observed) -> tuple[Any, ...]:
        mask = None if observed.action_mask is None else self._tensor(observed.action_mask)
        return self.policy, self._tensor(observed.observation), self._state, mask, self._generator

    def _choose(self, observed: Observed) -> tuple[Array, Tensor]:
        """The actions, as the kind of array that the envs take, and the policy's next state."""
        act = self._act_in_parts if self._is_wide else self.act
        action, state = act(*self._arguments(observed))
        if self._is_numpy:
            return action.numpy(force=True), state
        return action.to(observed.observation.device), state

    def _act_in_parts(
        self,
        policy: Policy,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None,
        generator: Any,
    ) -> tuple[Tensor, Tensor]:
        """Larger activations would be returned to the OS, and page-faulted in, at every step."""
        parts = []
        for start in range(0, len(state), _MOST_ENVS_A_PASS):
            rows = slice(start, start + _MOST_ENVS_A_PASS)
            own_mask = None if mask is None else mask[rows]
            parts.append(self.act(policy, observation[rows], state[rows], own_mask, generator))
        actions, states = zip(*parts, strict=True)
        return torch.cat(actions), torch.cat(states)

    def _chooser(self) -> Chooser:
        """`_choose`, or for one rollout a form of it that never leaves NumPy, if `act` has one."""
        is_plain = self._tensor is torch.from_numpy and not self.policy.state_size
        if self._is_wide or not (is_plain and hasattr(self.act, "on_arrays")):
            return self._choose
        act, state = self.act.on_arrays(*self._arguments(self._observed)), self._state
        if act is None:
            return self._choose
        return lambda observed: (act(observed.observation, None, observed.action_mask)[0], state)

    def _step(self, choose: Chooser, active: Array | None = None) -> Transition:
        observed, state = self._observed, self._state
        action, next_state = choose(observed)
        # It could crash a simulator, and on the host the check is cheap.
        if self._is_numpy and not is_finite(action):
            raise self._non_finite(self._steps + 1, 0, None)
        step = self.envs.step(action, active)
        self._steps += 1
        episode_step = self._episodes.lengths
        self._episodes.count(step)
        self._observed, self._state = step.observed, next_state
        if self.policy.state_size:  # a memory is empty until its episode's first step
            starts = self._tensor(self._episodes.lengths == 0)
            self._state = next_state.masked_fill(starts[:, None], 0)
        return Transition(observed, state, action, step, next_state, episode_step)

    def _finish(self, writer: RolloutWriter) -> Rollout:
        self.envs.run_deferred_checks()
        if self._episodes.unread_steps > _MOST_UNREAD_STEPS:
            self._episodes.read()
        return writer.rollout(self._tensor)

    def _check(self, writer: RolloutWriter) -> None:
        fault = writer.first_non_finite(self.policy.observations)
        if fault:
            steps, env, field = fault
            raise self._non_finite(self._steps - writer.length + steps, env, field) from None

    def _non_finite(self, step: int, env: int, field: str | None) -> RunError:
        if field is None:
            return RunError(f"the policy's action is not finite at step {step}")
        return RunError(
            f"{self._name} (env {self.indices[env]}) gave a non-finite value at its step {step}: "
            f"{field}"
        )

    def _move(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self._device)

    def _array(self, values: np.ndarray) -> Array:
        return like(values, self._observed.observation)

    def state_dict(self) -> dict[str, Any]:
        return self.envs.state_dict() | {
            "seed": self._seed,
            "steps": self._steps,
            "lengths": self._episodes.lengths.tolist(),
            "returns": self._episodes.returns.tolist(),
            "policy_state": self._state.cpu(),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Bring the envs back to where they were, or warn and start new episodes."""
        self._seed, self._steps = saved["seed"], saved["steps"]
        self.envs.restore_carried([saved])
        try:
            if len(saved["lengths"]) != self.envs.num_envs:
                raise NotRestored("the number of envs has changed")
            self._observed = self.envs.restore(saved)
        except NotRestored as problem:
            logger.warning(
                "%s cannot be restored (%s); going on from fresh episodes", self._name, problem
            )
            self.restart()
            return
        self._episodes.start(*(self._array(np.array(saved[x])) for x in ("lengths", "returns")))
        self._state = saved["policy_state"].to(self._device)

    def load_from_ranks(self, states: list[dict[str, Any]], ranks: object) -> None:
        """On other devices than before, start new episodes in envs that carry on from the old."""
        self.envs.restore_carried(states)
        self.restart()
