"""Holding back small rollouts, so that running statistics are updated with many at once."""

import torch
from torch import Tensor

from lightning_rl.core.steps import StepCounter

# Updates come after every rollout at first, and less often as the statistics settle.
_WARM_UP_STEPS, _SETTLED_STEPS = 1024, 8192
_EARLY_INTERVAL, _LATE_INTERVAL = 128, 1024


class PendingRows:
    """Rows that await an update of statistics, whose cost hardly depends on their number."""

    def __init__(self) -> None:
        self._held: dict[str, list[list[Tensor]]] = {}

    def add(
        self, name: str, steps: StepCounter, valid: Tensor | None, *columns: Tensor
    ) -> list[Tensor]:
        """Add rows, and take all of this `name` if an update is due, as it is on every rank alike.

        Args:
            name: Which statistics they are for.
            steps: The run's position.
            valid: False for the rows that are padding, or None.
            *columns: Tensors `[row, ...]`.

        Returns:
            `columns` and then `valid`, each joined with those held back; or else nothing.
        """
        first = columns[0]
        valid = first.new_ones(len(first), dtype=torch.bool) if valid is None else valid.flatten()
        rows = [*columns, valid]
        interval = _LATE_INTERVAL if steps.env_steps > _SETTLED_STEPS else _EARLY_INTERVAL
        if steps.env_steps > _WARM_UP_STEPS and not steps.crossed(interval):
            self._held.setdefault(name, []).append([x.clone() for x in rows])
            return []
        if name not in self._held:
            return rows
        parts = zip(*self._held.pop(name), rows, strict=True)
        return [torch.cat([x.to(first.device) for x in part]) for part in parts]

    def state_dict(self) -> dict[str, list[list[Tensor]]]:
        return {
            name: [[x.cpu() for x in rows] for rows in held] for name, held in self._held.items()
        }

    def load_state_dict(self, saved: dict[str, list[list[Tensor]]]) -> None:
        self._held = {name: list(held) for name, held in saved.items()}
