"""One stretch of experience."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass  # not frozen, so that Lightning can convert its precision
class Rollout:
    """Consecutive steps of several envs; every tensor is `[time, env, ...]`.

    `next_observation` and `next_state` are what the step really led to, even where the episode
    ended and the following row starts another.
    """

    observation: Tensor
    state: Tensor  # the policy's, before it saw `observation`
    action: Tensor  # as the policy gave it, before scaling and clipping for the env
    reward: Tensor  # raw; with a last axis of objectives if the env has them
    terminated: Tensor
    truncated: Tensor
    next_observation: Tensor
    next_state: Tensor
    episode_step: Tensor  # how many steps of its episode came before this one
    valid: Tensor | None = None  # False on padding: a step that only reset, or an idle env's
    action_mask: Tensor | None = None
    next_action_mask: Tensor | None = None
    extras: dict[str, Tensor] = field(default_factory=dict)
    critic_observation: Tensor | None = None  # if the env has one for the critic alone
    next_critic_observation: Tensor | None = None

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated

    @property
    def starts(self) -> Tensor:
        return self.episode_step == 0

    @property
    def num_steps(self) -> int:
        """Environment steps taken, not counting padding."""
        return self.terminated.numel() if self.valid is None else int(self.valid.sum())

    def flatten(self, tensor: Tensor) -> Tensor:
        """`[time, env, ...]` as `[step, ...]`, without the padding."""
        return tensor.flatten(0, 1) if self.valid is None else tensor[self.valid]
