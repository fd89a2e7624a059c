"""Acting on ranked objectives."""

import torch
from torch import Tensor

from lightning_rl.functional.lexicographic import Selection, lexicographic_filter
from lightning_rl.functional.q_learning import random_actions
from lightning_rl.nn.branching import BranchingPolicy


class LexicographicPolicy(BranchingPolicy):
    """Has values `[1, batch, objective, dimension, choice]`, and acts on what all of them accept.

    Exploring, it takes any such choice; greedy, the last objective's best. The options `slack` and
    `relative_slack` have an entry for each objective.
    """

    def value_shape(self) -> tuple[int, ...]:
        return (len(self.options["slack"]), *super().value_shape())

    def select(self, values: Tensor, allowed: Tensor | None) -> Selection:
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
