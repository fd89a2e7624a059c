"""Single Gymnasium environments as a batch that resumes exactly.

Gymnasium's own vector envs merge every `info`, and step all their members or none. An exact resume
instead needs a seed for each episode, and envs that sit idle while others replay theirs.
"""

import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters.in_process import InProcessEnvs
from lightning_rl.envs.adapters.workers import SubprocessEnvs
from lightning_rl.envs.batched import BatchedEnv, NotRestored, Observed, Step
from lightning_rl.envs.carried_state import Record, arguments_checksum, warn_of_unrestored
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError, RunError

# An episode longer than this is not replayed after a resume, nor collected whole.
LONGEST_EPISODE = 100_000


class SingleEnvs(BatchedEnv):
    """Resets each episode with a seed of its own, and keeps its actions until it ends.

    Replaying those actions restores any env, including those (Box2D, MuJoCo) whose state pickling
    silently drops. What an env carried into the episode is recorded just before each reset.

    Args:
        config: The `env` section. Its `num_envs` counts the envs of all ranks.
        interface: What `inspect_env` found for that section.
        num_envs: How many envs to build here.
        is_saved: Whether they may be saved in a checkpoint.
        saved: A resumed collector's state. The first reset then repeats that of the run, from which
            the carried state was recorded.
    """

    can_idle = True

    def __init__(
        self,
        config: EnvConfig,
        interface: EnvInterface,
        num_envs: int,
        is_saved: bool = False,
        saved: dict[str, Any] | None = None,
    ) -> None:
        group = SubprocessEnvs if config.vectorization == "subprocess" else InProcessEnvs
        self._group = group(config, interface, num_envs, is_saved)
        self._config = config
        self._records: list[Record | None] = [None] * num_envs  # None in an env's first episode
        self._first_reset = (saved or {}).get("first_reset")  # its seed, and the run's step
        self._is_built = False
        self.num_envs = num_envs
        self._codec = ActionCodec.of(interface.action_space)
        self._envs_of_all_ranks = config.num_envs
        self._run_step: int | None = None  # counted only for `env.schedule`
        self._scheduled_at: list[int] = []  # the run's step when each env's episode began

    def reset(self, seed: int, indices: Sequence[int]) -> Observed:
        self._seed, self._indices = seed, indices
        scheduled_at = self._run_step
        if not self._is_built:
            self._group.build([derive_seed(seed, index, 0) for index in indices])
            self._is_built = True
            self._first_reset = self._first_reset or (seed, self._run_step)
            self._seed, scheduled_at = self._first_reset
        self._start([0] * self.num_envs, [scheduled_at or 0] * self.num_envs)
        return self._reset(range(self.num_envs))

    def _start(self, episode_numbers: list[int], scheduled_at: Sequence[int]) -> None:
        if self._run_step is not None:
            self._scheduled_at = list(scheduled_at) or [self._run_step] * self.num_envs
        self._episode_numbers = list(episode_numbers)
        self._actions: deque[np.ndarray] = deque(maxlen=LONGEST_EPISODE)
        self._steps = 0
        self._started_at = [0] * self.num_envs  # `_steps` when each env's episode began

    def _reset(self, envs: Sequence[int]) -> Observed:
        seeds = {i: self._episode_seed(i) for i in envs}
        try:
            self._observed, records = self._group.reset(seeds, self._scheduled_at)
        except (Exception, SystemExit) as error:
            self._add_location(error, is_reset=True)
            raise
        for i, record in records.items():
            self._records[i] = record
        return self._observed

    def _episode_seed(self, env: int) -> int:
        return derive_seed(self._seed, self._indices[env], self._episode_numbers[env])

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        try:
            step = self._group.step(self._codec.decode(actions), active)
        except (Exception, SystemExit) as error:
            self._add_location(error, is_reset=False)
            raise
        self._actions.append(actions)
        self._steps += 1
        if self._run_step is not None:
            self._run_step += self._envs_of_all_ranks
        if active is not None:
            self._started_at = (self._started_at + ~active).tolist()
        if step.done is None:
            self._observed = step.observed
            return step
        return Step(self.next_episodes(step.done), *step[1:])

    def next_episodes(self, done: np.ndarray) -> Observed:
        """Start the next episode in the envs that are `done`, and return what all envs show."""
        ended = done.nonzero()[0].tolist()
        for i in ended:
            self._episode_numbers[i] += 1
            self._started_at[i] = self._steps
            if self._run_step is not None:
                self._scheduled_at[i] = self._run_step
        longest_episode = self._steps - min(self._started_at)
        while len(self._actions) > longest_episode:
            self._actions.popleft()
        return self._reset(ended)

    def _add_location(self, error: BaseException, is_reset: bool) -> None:
        """Add the env, step and seed to `error`, so that the episode can be played again."""
        i = self._group.current
        if i is None or isinstance(error, InputError):
            return
        when = "the reset" if is_reset else f"step {self._steps - self._started_at[i] + 1}"
        where = (
            f"in env {self._indices[i]}, at {when} of the episode with seed {self._episode_seed(i)}"
        )
        if type(error) is RunError:  # a sweep reports only its text, without the notes
            error.args = (f"{error}\n{where}",)
        else:
            error.add_note(where)

    def set_step(self, env_steps: int) -> None:
        self._run_step = env_steps

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        return self._group.call(name, args, kwargs)

    def set_attr(self, name: str, value: Any) -> None:
        self._group.set_attr(name, value)

    def state_dict(self) -> dict[str, Any]:
        return {
            "episode_numbers": list(self._episode_numbers),
            "scheduled_at": list(self._scheduled_at),
            "actions": torch.from_numpy(np.array(self._actions)),
            "observation": torch.from_numpy(self._observed.observation),
            "first_reset": self._first_reset,
            "carried": list(self._records),
            "arguments": arguments_checksum(self._config),
        }

    def restore_carried(self, states: Sequence[dict[str, Any]]) -> None:
        records = [record for saved in states for record in saved.get("carried", ())]
        if records and "actions" in states[0]:
            own = [records[index % len(records)] for index in self._indices]
            is_edited = states[0]["arguments"] != arguments_checksum(self._config)
            warn_of_unrestored(self._config.name, self._group.load_carried(own, is_edited))

    def restore(self, saved: dict[str, Any]) -> Observed:
        """Replay each episode in progress from its reset."""
        if "actions" not in saved:
            raise NotRestored("it was saved as a vector env")
        lengths, actions = np.array(saved["lengths"]), saved["actions"].numpy()
        if lengths.max() > len(actions):
            raise NotRestored(f"an episode has run for more than {LONGEST_EPISODE} steps")
        observed = self._start_saved_episodes(saved)
        run_step, returns = self._run_step, np.float64(0)
        for steps_ago, action in zip(itertools.count(len(actions), -1), actions):
            step = self.step(action, lengths >= steps_ago)
            if step.done is not None:
                raise NotRestored("a replayed episode ended early")
            observed, returns = step.observed, returns + step.reward
        self._run_step = run_step  # replayed steps must not advance `env.schedule`
        then = saved["observation"].numpy()
        same_observation = np.array_equal(observed.observation.astype(then.dtype), then)
        if not (same_observation and np.all(returns == np.array(saved["returns"]))):
            raise NotRestored(
                "the same seed and actions did not lead to the same observation and return"
            )
        return observed

    def _start_saved_episodes(self, saved: dict[str, Any]) -> Observed:
        records = saved.get("carried", [None] * self.num_envs)
        # An env that is saved in its first episode has just begun that again.
        is_at_first_reset = saved.get("first_reset") == self._first_reset and not self._steps
        self._seed = saved["seed"]
        self._start(saved["episode_numbers"], saved["scheduled_at"])
        observed = self._reset([i for i, x in enumerate(records) if x or not is_at_first_reset])
        other_text = [
            name
            for then, now in zip(records, self._records, strict=True)
            if then and now
            for name in then["text"]
            if then["text"][name] != now["text"].get(name)
        ]
        warn_of_unrestored(self._config.name, other_text)
        return observed

    def close(self) -> None:
        self._group.close()
