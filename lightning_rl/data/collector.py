"""Stepping environments under a policy."""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.episodes import Episode
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.vector import Observed, Step, VectorEnv
from lightning_rl.errors import RunError
from lightning_rl.nn.policy import Policy

logger = logging.getLogger(__name__)

# An episode longer than this is not replayed after a resume, nor collected whole.
LONGEST_EPISODE = 100_000

Act = Callable[..., tuple[Tensor, Tensor]]  # `Policy.act`, or a faster form of it


class Transition(NamedTuple):
    """One step of every env, `[env, ...]`; those where `active` is False sat idle."""

    seen: Observed
    state: Tensor
    action: np.ndarray
    step: Step
    next_state: Tensor
    episode_step: np.ndarray
    active: np.ndarray | None


class Collector:
    """Owns the episodes in progress in `envs`, whose global indices are `indices`.

    Each episode is reset with a seed of its own, and its actions are kept until it ends. Replaying
    them restores any env, including those (Box2D, MuJoCo) that pickling silently starts afresh.
    The policy explores by drawing from `generator`, and is greedy without it.
    """

    _seen: Observed
    _state: Tensor
    _lengths: np.ndarray
    _returns: Any

    def __init__(
        self,
        envs: VectorEnv,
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
        self._seed = seed
        self._name = name
        self._generator = generator
        self.act = act
        self._device = policy.device
        self._is_on_cpu = self._device.type == "cpu"
        self._finished: list[Episode] = []
        self._episode_numbers = np.zeros(envs.num_envs, dtype=np.int64)
        self._steps = 0
        self._start_episodes()

    def collect(self, steps: int) -> Rollout:
        """The next `steps` steps of every env."""
        with torch.no_grad():
            return self._stack([self._step(None) for _ in range(steps)])

    def collect_episodes(self) -> Rollout:
        """One whole episode from each env, padded to the longest."""
        rollout = self._stack(list(self.play_episodes(LONGEST_EPISODE)))
        if not rollout.done.any(0).all():
            raise RunError(
                f"an episode of {self._name} has not ended after {LONGEST_EPISODE} steps; "
                "whole-episode rollouts need env.max_episode_steps"
            )
        return rollout

    @torch.no_grad()
    def play_episodes(self, limit: int, count: int | None = None) -> Iterator[Transition]:
        """Step the first `count` envs, or all, to the end of an episode or for `limit` steps."""
        active = np.arange(self.envs.num_envs) < (count or self.envs.num_envs)
        for _ in range(limit):
            transition = self._step(active)
            yield transition
            active = active & ~(transition.step.terminated | transition.step.truncated)
            if not active.any():
                return
        self._end_episodes(active, {})

    def take_episodes(self) -> list[Episode]:
        """The episodes that have ended since the last call."""
        episodes, self._finished = self._finished, []
        return episodes

    def _act(self) -> tuple[np.ndarray, Tensor]:
        observation, allowed = self._seen
        mask = None if allowed is None else self._tensor(allowed)
        inputs = self._tensor(observation), self._state, mask
        action, state = self.act(self.policy, *inputs, self._generator)
        return action.cpu().numpy(), state

    def _step(self, active: np.ndarray | None) -> Transition:
        seen, state = self._seen, self._state
        action, next_state = self._act()
        self._steps += 1
        if not _is_finite(action):
            raise RunError(f"the policy's action is not finite at step {self._steps}")
        step = self.envs.step(self.policy.actions.decode(action), active)
        self._check_finite(step.seen.observation, step.reward)
        self._actions.append(action)
        episode_step = self._lengths
        self._lengths = episode_step + (1 if active is None else active)
        self._returns = self._returns + step.reward
        self._seen, self._state = step.seen, next_state
        if active is not None and self.policy.state_size:
            self._state = torch.where(self._tensor(active).unsqueeze(1), next_state, state)
        done = step.terminated | step.truncated
        if np.count_nonzero(done):
            self._end_episodes(done, step.episode_metrics)
        return Transition(seen, state, action, step, next_state, episode_step, active)

    def _end_episodes(self, done: np.ndarray, metrics: dict[int, dict[str, float]]) -> None:
        ended = done.nonzero()[0].tolist()
        for i in ended:
            reward, length = tuple(self._returns[i].ravel().tolist()), int(self._lengths[i])
            self._finished.append(Episode(self.indices[i], reward, length, metrics.get(i, {})))
            self._returns[i], self._lengths[i] = 0, 0
            self._episode_numbers[i] += 1
        for _ in range(len(self._actions) - self._lengths.max()):
            self._actions.popleft()
        self._reset(ended)
        if self.policy.state_size:
            self._state = self._state.masked_fill(self._tensor(done).unsqueeze(1), 0)

    def _start_episodes(self) -> None:
        count = self.envs.num_envs
        self._lengths = np.zeros(count, dtype=np.int64)
        self._returns = np.float64(0)  # takes its shape from the first rewards
        self._actions: deque[np.ndarray] = deque(maxlen=LONGEST_EPISODE)
        self._state = self.policy.initial_state(count)
        self._reset(range(count))

    def _reset(self, envs: Iterable[int]) -> None:
        numbers = self._episode_numbers
        seeds = {i: derive_seed(self._seed, self.indices[i], numbers[i]) for i in envs}
        self._seen = self.envs.reset(seeds)
        self._check_finite(self._seen.observation)

    def _check_finite(self, observation: np.ndarray, reward: np.ndarray | None = None) -> None:
        if reward is not None and not _is_finite(reward):
            i = np.argwhere(~np.isfinite(reward))[0, 0]
            field = f"reward = {reward[i]}"
        elif not _is_finite(observation):
            i = np.argwhere(~np.isfinite(observation))[0, 0]
            field = self.policy.observations.describe_non_finite(observation[i])
        else:
            return
        raise RunError(
            f"{self._name} (env {self.indices[i]}) gave a non-finite value at its step "
            f"{self._steps}: {field}"
        )

    def _tensor(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self._is_on_cpu else tensor.to(self._device)

    def _stack(self, transitions: list[Transition]) -> Rollout:
        def stack(arrays: Iterable[Any], dtype: Any = None) -> Any:
            rows = list(arrays)
            return None if rows[0] is None else self._tensor(np.array(rows, dtype))

        def stack_states(rows: Sequence[Tensor]) -> Tensor:
            return torch.stack(list(rows)) if self.policy.state_size else no_states

        no_states = self._state.new_empty(len(transitions), self.envs.num_envs, 0)
        seen, states, actions, steps, next_states, ages, active = zip(*transitions, strict=True)
        return Rollout(
            observation=stack(x.observation for x in seen),
            state=stack_states(states),
            action=stack(actions),
            reward=stack((step.reward for step in steps), np.float32),
            terminated=stack(step.terminated for step in steps),
            truncated=stack(step.truncated for step in steps),
            next_observation=stack(step.seen.observation for step in steps),
            next_state=stack_states(next_states),
            episode_step=stack(ages),
            valid=stack(active),
            action_mask=stack(x.action_mask for x in seen),
            next_action_mask=stack(step.seen.action_mask for step in steps),
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "steps": self._steps,
            "episode_numbers": self._episode_numbers.tolist(),
            "lengths": self._lengths.tolist(),
            "returns": self._returns.tolist(),
            "actions": torch.from_numpy(np.array(self._actions)),
            "observation": torch.from_numpy(self._seen.observation),
            "policy_state": self._state.cpu(),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Bring the envs back to where they were, or warn and start new episodes."""
        if len(saved["lengths"]) != self.envs.num_envs:
            problem = "the number of envs has changed"
        else:
            self._seed, self._steps = saved["seed"], saved["steps"]
            self._episode_numbers = np.array(saved["episode_numbers"])
            problem = self._replay(saved)
        if problem:
            logger.warning(
                "%s cannot be restored (%s); going on from fresh episodes", self._name, problem
            )
            self._seed = derive_seed(saved["seed"], "fresh episodes", saved["steps"])
            self._start_episodes()

    def _replay(self, saved: dict[str, Any]) -> str:
        """Repeat each episode in progress from its reset; say what went wrong, if anything."""
        lengths, actions = np.array(saved["lengths"]), saved["actions"].numpy()
        if lengths.max() > len(actions):
            return f"an episode has run for more than {LONGEST_EPISODE} steps"
        self._start_episodes()
        for steps_ago, action in zip(itertools.count(len(actions), -1), actions):
            step = self.envs.step(self.policy.actions.decode(action), lengths >= steps_ago)
            if step.terminated.any() or step.truncated.any():
                return "a replayed episode ended early"
            self._seen, self._returns = step.seen, self._returns + step.reward
        same_observation = np.array_equal(self._seen.observation, saved["observation"].numpy())
        if not (same_observation and np.all(self._returns == np.array(saved["returns"]))):
            return "the same seed and actions did not lead to the same observation and return"
        self._lengths = lengths
        self._actions.extend(actions)
        self._state = saved["policy_state"].to(self._device)
        return ""


def _is_finite(array: np.ndarray) -> bool:
    # On a small array `count_nonzero` takes a fraction of the time of `all`.
    return array.dtype.kind != "f" or np.count_nonzero(np.isfinite(array)) == array.size
