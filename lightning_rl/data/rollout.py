"""The batch of experience that a collector returns."""

from dataclasses import dataclass, field

from torch import Tensor

GOAL_INFO = "goal_info"  # the key in `extras` of the encoded `info` that hindsight replay needs


@dataclass  # not frozen, so that Lightning can convert its precision
class Rollout:
    """Consecutive steps of several envs; every tensor is `[time, env, ...]`.

    Each `next_` field is what the step really led to, even where the episode ended and the
    following row starts another.

    Attributes:
        observation: Encoded, `[time, env, *shape]`.
        state: The policy's hidden state before it saw `observation`, `[time, env, state_size]`.
        action: As the policy gave it, before scaling and clipping, `[time, env, size]`.
        reward: Unscaled, `[time, env]`, or `[time, env, objective]` for a vector reward.
        terminated: Booleans `[time, env]`.
        truncated: Booleans `[time, env]`.
        next_observation: As `observation`.
        next_state: As `state`.
        episode_step: How many steps of its episode came before this one, `[time, env]`.
        valid: Booleans `[time, env]`, False on padding: a step that only reset an env, or the step
            of an idle env. None if there can be no padding.
        action_mask: Booleans `[time, env, size, max(choices)]`, if the env gives masks.
        next_action_mask: As `action_mask`.
        extras: Further tensors by name, which a replay buffer stores with each transition.
        critic_observation: Encoded, if the env has an observation for the critic alone.
        next_critic_observation: As `critic_observation`.
    """

    observation: Tensor
    state: Tensor
    action: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    next_observation: Tensor
    next_state: Tensor
    episode_step: Tensor
    valid: Tensor | None = None
    action_mask: Tensor | None = None
    next_action_mask: Tensor | None = None
    extras: dict[str, Tensor] = field(default_factory=dict)
    critic_observation: Tensor | None = None
    next_critic_observation: Tensor | None = None

    @property
    def done(self) -> Tensor:
        """Booleans `[time, env]`, True on the last step of an episode."""
        return self.terminated | self.truncated

    @property
    def starts(self) -> Tensor:
        """Booleans `[time, env]`, True on the first step of an episode."""
        return self.episode_step == 0

    @property
    def num_steps(self) -> int:
        """Environment steps taken, not counting padding."""
        return self.terminated.numel() if self.valid is None else int(self.valid.sum())

    def flatten(self, tensor: Tensor) -> Tensor:
        """Join the time and env axes, and drop the padding.

        Args:
            tensor: A field of this rollout, or any other tensor `[time, env, ...]`.

        Returns:
            `[num_steps, ...]`.
        """
        return tensor.flatten(0, 1) if self.valid is None else tensor[self.valid]
