"""Single Gymnasium environments as a batch that resumes exactly.

Gymnasium's own vector envs merge every `info`, and step all their members or none. An exact resume
instead needs a seed for each episode, and envs that sit idle while others replay theirs.
"""

import itertools
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.batched import BatchedEnv, NotRestored, Observed, Step
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError, RunError

# An episode longer than this is not replayed after a resume, nor collected whole.
LONGEST_EPISODE = 100_000


class EnvGroup(Protocol):
    """Environments on the host that take members of their action space, and never reset unasked."""

    num_envs: int
    current: int | None  # after an exception, the env that raised it, if that is known

    def reset(self, seeds: Mapping[int, int], steps: Sequence[int] = ()) -> Observed:
        """Reset the envs whose indices are the keys of `seeds`; the first call resets them all.

        If there are `steps`, one for every env, those envs' schedules are first moved to theirs.
        """

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        """Step every env, or the `active` ones. An idle env repeats what it showed."""

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]: ...

    def set_attr(self, name: str, value: Any) -> None: ...

    def close(self) -> None: ...


def group_step(
    observed: Observed,
    reward: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    active: np.ndarray | None,
    metrics: dict[str, np.ndarray],
) -> Step:
    """The step of an `EnvGroup`, whose ended envs still show their last observation."""
    done = terminated | truncated
    ended = done if np.count_nonzero(done) else None
    return Step(observed, observed, reward, terminated, truncated, ended, active, metrics)


class SingleEnvs(BatchedEnv):
    """Resets each episode with a seed of its own, and keeps its actions until it ends.

    Replaying them restores any env, including those (Box2D, MuJoCo) that pickling silently starts
    afresh.
    """

    can_idle = True

    def __init__(self, group: EnvGroup, actions: ActionCodec, all_envs: int = 0) -> None:
        """`all_envs` counts every rank's envs: each `step` advances the run's step by that."""
        self.group = group
        self.num_envs = group.num_envs
        self._codec = actions
        self._all_envs = all_envs
        self._steps = 0
        self._clock: tuple[int, int] | None = None  # the run's step, and our own at that time
        self._scheduled_at: list[int] = []  # the run's step when each env's episode began

    def set_step(self, env_steps: int) -> None:
        self._clock = env_steps, self._steps

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        return self.group.call(name, args, kwargs)

    def set_attr(self, name: str, value: Any) -> None:
        self.group.set_attr(name, value)

    def _run_step(self) -> int:
        assert self._clock is not None
        env_steps, then = self._clock
        return env_steps + (self._steps - then) * self._all_envs

    def reset(self, seed: int, indices: Sequence[int]) -> Observed:
        self._seed, self._indices = seed, indices
        return self._start([0] * self.num_envs)

    def _start(self, episode_numbers: list[int], scheduled_at: Sequence[int] = ()) -> Observed:
        if self._clock:
            self._clock = self._run_step(), 0
            self._scheduled_at = list(scheduled_at) or [self._clock[0]] * self.num_envs
        self._episode_numbers = list(episode_numbers)
        self._actions: deque[np.ndarray] = deque(maxlen=LONGEST_EPISODE)
        self._steps = 0
        self._started_at = np.zeros(self.num_envs, np.int64)
        return self._reset(range(self.num_envs))

    def _reset(self, envs: Sequence[int]) -> Observed:
        seed, indices, numbers = self._seed, self._indices, self._episode_numbers
        seeds = {i: derive_seed(seed, indices[i], numbers[i]) for i in envs}
        try:
            self._observed = self.group.reset(seeds, self._scheduled_at)
        except (Exception, SystemExit) as error:
            self._locate(error, is_reset=True)
            raise
        return self._observed

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        try:
            step = self.group.step(self._codec.decode(actions), active)
        except (Exception, SystemExit) as error:
            self._locate(error, is_reset=False)
            raise
        self._actions.append(actions)
        self._steps += 1
        if active is not None:
            self._started_at += ~active
        if step.done is None:
            self._observed = step.observed
            return step
        ended = step.done.nonzero()[0].tolist()
        for i in ended:
            self._episode_numbers[i] += 1
            self._started_at[i] = self._steps
            if self._clock:
                self._scheduled_at[i] = self._run_step()
        for _ in range(len(self._actions) - self._steps + self._started_at.min()):
            self._actions.popleft()
        return Step(self._reset(ended), *step[1:])

    def _locate(self, error: BaseException, is_reset: bool) -> None:
        """Add to `error` what it takes to play the failed episode again."""
        if (i := self.group.current) is None or isinstance(error, InputError):
            return
        seed = derive_seed(self._seed, self._indices[i], self._episode_numbers[i])
        when = "the reset" if is_reset else f"step {self._steps - self._started_at[i] + 1}"
        where = f"in env {self._indices[i]}, at {when} of the episode with seed {seed}"
        if type(error) is RunError:  # a sweep reports only its text, without the notes
            error.args = (f"{error}\n{where}",)
        else:
            error.add_note(where)

    def state_dict(self) -> dict[str, Any]:
        return {
            "episode_numbers": list(self._episode_numbers),
            "scheduled_at": list(self._scheduled_at),
            "actions": torch.from_numpy(np.array(self._actions)),
            "observation": torch.from_numpy(self._observed.observation),
        }

    def restore(self, saved: dict[str, Any]) -> Observed:
        """Repeat each episode in progress from its reset."""
        if "actions" not in saved:
            raise NotRestored("it was saved as a vector env")
        lengths, actions = np.array(saved["lengths"]), saved["actions"].numpy()
        if lengths.max() > len(actions):
            raise NotRestored(f"an episode has run for more than {LONGEST_EPISODE} steps")
        self._seed = saved["seed"]
        observed = self._start(saved["episode_numbers"], saved.get("scheduled_at", ()))
        clock, returns = self._clock, np.float64(0)
        for steps_ago, action in zip(itertools.count(len(actions), -1), actions):
            step = self.step(action, lengths >= steps_ago)
            if step.done is not None:
                raise NotRestored("a replayed episode ended early")
            observed, returns = step.observed, returns + step.reward
        if clock:  # replayed steps must not advance `env.schedule`
            self.set_step(clock[0])
        same_observation = np.array_equal(observed.observation, saved["observation"].numpy())
        if not (same_observation and np.all(returns == np.array(saved["returns"]))):
            raise NotRestored(
                "the same seed and actions did not lead to the same observation and return"
            )
        return observed

    def close(self) -> None:
        self.group.close()
