"""The contract between every kind of environment and the collector."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lightning_rl.envs.arrays import Array


class Observed(NamedTuple):
    """What each env shows, `[env, ...]`, encoded as the networks read it."""

    observation: Array
    action_mask: Array | None = None
    critic_observation: Array | None = None


class Step(NamedTuple):
    """The result of one action in each env; every array is `[env, ...]`."""

    observed: Observed  # to act on next: where an episode ended, the start of another
    final: Observed  # what the action really led to
    reward: Array
    terminated: Array
    truncated: Array
    done: Array | None  # None if it is known, at no cost, that no episode ended
    valid: Array | None  # False where an env only reset or sat idle, with no reward and no ending
    metrics: dict[str, Array]  # of the episodes that ended; NaN where an env gave none
    info: Array | None = None  # the entries that `EnvInterface.kept_info` encodes


class NotRestored(Exception):
    """Says why the episodes in a checkpoint cannot go on."""


class BatchedEnv:
    """`num_envs` environments that step together and start their own new episodes.

    Its arrays are all NumPy's, or all tensors on one device, and are never written to again.
    """

    num_envs: int
    can_idle = False  # an env that is not `active` waits at the start of its next episode

    def reset(self, seed: int, indices: Sequence[int]) -> Observed:
        """Start every env afresh. `indices` number them among the envs of all ranks."""
        raise NotImplementedError

    def step(self, actions: Array, active: Array | None = None) -> Step:
        """Take a policy's actions, `[env, size]`. Only the steps of `active` envs are valid."""
        raise NotImplementedError

    def set_step(self, env_steps: int) -> None:
        """Say how far the run has got, for `env.schedule`; called before each rollout."""

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """What the envs' method returns, or the values of their attribute."""
        raise NotImplementedError

    def set_attr(self, name: str, value: Any) -> None:
        raise NotImplementedError

    def review(self) -> None:
        """Report what `step` put off so as not to wait for the device; called after a rollout."""

    def state_dict(self) -> dict[str, Any]:
        """What `restore` needs beyond the collector's own state."""
        return {}

    def restore(self, saved: dict[str, Any]) -> Observed:
        """Go back to a collector's saved state, or raise `NotRestored`."""
        raise NotRestored("it cannot be saved")

    def close(self) -> None:
        raise NotImplementedError
