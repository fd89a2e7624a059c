"""The contract between every kind of environment and the collector."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lightning_rl.envs.arrays import Array


class Observed(NamedTuple):
    """What each env shows, encoded as the networks read it.

    Attributes:
        observation: `[env, *ObservationCodec.shape]`.
        action_mask: Booleans `[env, ActionCodec.size, max(choices)]`, True where allowed.
        critic_observation: `[env, ...]`, if the env has an observation for the critic alone.
    """

    observation: Array
    action_mask: Array | None = None
    critic_observation: Array | None = None


class Step(NamedTuple):
    """The result of one action in each env.

    Attributes:
        observed: What to act on next. Where an episode ended, this is the start of another.
        final: What the action led to. It differs from `observed` only where an episode ended.
        reward: `[env]`, or `[env, objective]` for a vector reward.
        terminated: Booleans `[env]`.
        truncated: Booleans `[env]`.
        done: `terminated | truncated`, or None if it is already known that no episode ended.
        valid: Booleans `[env]`, False where an env only reset or sat idle. None means all True.
        metrics: Each `[env]`, of the episodes that ended; NaN where an env gave none.
        info: `[env, size]`, the entries of `info` that `EnvInterface.info_codec` encodes.
    """

    observed: Observed
    final: Observed
    reward: Array
    terminated: Array
    truncated: Array
    done: Array | None
    valid: Array | None
    metrics: dict[str, Array]
    info: Array | None = None


class NotRestored(Exception):
    """The episodes in a checkpoint cannot be continued; the message says why."""


class BatchedEnv:
    """`num_envs` environments that step together and start their own new episodes.

    Its arrays are all NumPy's, or all tensors on one device, and are never written to again.

    Attributes:
        num_envs: How many envs it steps.
        can_idle: Whether an env that is not `active` waits, instead of stepping without counting.
    """

    num_envs: int
    can_idle = False

    def reset(self, seed: int, indices: Sequence[int]) -> Observed:
        """Start a new episode in every env.

        Args:
            seed: The seed from which those of the envs and their episodes are derived.
            indices: Each env's number among the envs of all ranks.

        Returns:
            The first observations.
        """
        raise NotImplementedError

    def step(self, actions: Array, active: Array | None = None) -> Step:
        """Take one action in each env.

        Args:
            actions: As a policy gives them, `[env, ActionCodec.size]`.
            active: Booleans `[env]`; only the steps of these envs are valid. None means all.

        Returns:
            The observations, rewards and endings.
        """
        raise NotImplementedError

    def set_step(self, env_steps: int) -> None:
        """Set the run's step count for `env.schedule`; called before each rollout."""

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Call a method of the envs, or read an attribute, and return the results."""
        raise NotImplementedError

    def set_attr(self, name: str, value: Any) -> None:
        """Set an existing attribute of every env."""
        raise NotImplementedError

    def run_deferred_checks(self) -> None:
        """Make the checks that `step` put off to avoid a device sync; called after a rollout."""

    def state_dict(self) -> dict[str, Any]:
        """Return what `restore` needs beyond the collector's own state."""
        return {}

    def restore_carried(self, states: Sequence[dict[str, Any]]) -> None:
        """Bring back what the envs carry between episodes; `restore` or `reset` must follow.

        Args:
            states: The collector's state dict, or that of every rank if their number has changed.
        """

    def restore(self, saved: dict[str, Any]) -> Observed:
        """Go back to a saved state.

        Args:
            saved: The collector's state dict, which includes the entries of `state_dict`.

        Returns:
            What the envs showed when they were saved.

        Raises:
            NotRestored: If those episodes cannot be continued.
        """
        raise NotRestored("it cannot be saved")

    def close(self) -> None:
        """Close the envs, and any worker processes."""
        raise NotImplementedError
