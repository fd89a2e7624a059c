"""The policy of lexicographic DQN."""

import torch
from torch import Tensor

from lightning_rl.functional.lexicographic import Selection, lexicographic_filter
from lightning_rl.functional.q_learning import random_actions
from lightning_rl.nn.branching import BranchingPolicy


class LexicographicPolicy(BranchingPolicy):
    """Acts on ranked objectives. Its values are `[1, batch, objective, dimension, choice]`.

    It explores uniformly among the choices that every objective accepts. Its greedy action is the
    last objective's best. The options `slack` and `relative_slack` have one entry per objective.
    """

    def value_shape(self) -> tuple[int, ...]:
        return (len(self.options["slack"]), *super().value_shape())

    def select(self, values: Tensor, allowed: Tensor | None) -> Selection:
        """Apply `lexicographic_filter` with this policy's slacks.

        Args:
            values: Action values, `[1, batch, objective, dimension, choice]`.
            allowed: True for the choices to start from, `[batch, dimension, choice]`, or None.

        Returns:
            Each objective's best choice, and the choices that all accept.
        """
        slacks = self.options["slack"], self.options["relative_slack"]
        return lexicographic_filter(values[0], *slacks, allowed)

    def choose(
        self,
        values: Tensor,
        state: Tensor,
        allowed: Tensor | None,
        generator: torch.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        best, survivors = self.select(values, allowed)
        if generator is None:
            return best[:, -1], state
        return random_actions(survivors.shape, survivors, generator), state
