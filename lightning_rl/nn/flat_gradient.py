"""Room for a gradient that is worked out in NumPy, for a torch optimiser to take."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


class FlatGradient:
    """One array for all of `weights`. Write each one's gradient into its entry of `views`."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        flat = torch.zeros(sum(p.numel() for p in weights))
        parts = flat.split([p.numel() for p in weights])
        self._pairs = [(p, part.view_as(p)) for p, part in zip(weights, parts, strict=True)]
        self._flat = flat.numpy()
        self.views = {p: gradient.numpy() for p, gradient in self._pairs}

    def hand_over(self, max_norm: float | None) -> float:
        """Clip the gradient, make it the weights' `.grad`, and give its norm before clipping."""
        for weight, gradient in self._pairs:  # each time, as Lightning clears them to evaluate
            weight.grad = gradient
        norm = math.sqrt(self._flat.dot(self._flat))
        if max_norm is not None and norm > max_norm:
            self._flat *= max_norm / (norm + 1e-6)
        return norm
