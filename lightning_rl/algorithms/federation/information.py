"""How much a client has learned that the others have not heard: the determinant rule's measure."""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_rl.algorithms.dqn.federation_settings import KEY
from lightning_rl.data.memory import check_fits_in_memory
from lightning_rl.nn.modes import evaluating
from lightning_rl.nn.q_policy import QPolicy


class Information:
    """`log det(S + dS) - log det(S)`, for sums of `phi phi^T` over transitions.

    `S` is the identity plus the sum over what rounds have shared, and `dS` the sum over what the
    client has seen since. `phi` is the last hidden layer, of an ensemble's first member, in the
    place of the action taken. So the sums are kept as one block for each choice of action.
    """

    def __init__(self, policy: QPolicy) -> None:
        self._policy = policy
        self._blocks = (len(policy.choices), max(policy.choices))
        shape = self.shape(policy)
        self.shared = torch.zeros(shape, dtype=torch.float64, device=policy.device)
        self.unsent = torch.zeros_like(self.shared)

    @classmethod
    def shape(cls, policy: QPolicy) -> tuple[int, ...]:
        size = policy.q.feature_size
        return (len(policy.choices) * max(policy.choices), size, size)

    def log_det(self, sums: Tensor) -> Tensor:
        identity = torch.eye(sums.shape[-1], dtype=sums.dtype, device=sums.device)
        return torch.linalg.slogdet(identity + sums).logabsdet.sum()

    def add_products(self, sums: Tensor, x: Tensor, taken: Tensor) -> None:
        """For prepared observations `x`, and `taken[batch, block]`, which is one or zero."""
        with evaluating(self._policy):
            phi = self._policy.q.features(x).double()
        phi = phi[0] if phi.ndim == 3 else phi
        sums += (taken.T.unsqueeze(1) * phi.T) @ phi

    @torch.no_grad()
    def add(self, sums: Tensor, observation: Any, action: Any, valid: Any = None) -> None:
        """Add transitions `[time, env, ...]`, as arrays or tensors, to `shared` or `unsent`."""

        def rows(array: Any) -> Tensor:
            return torch.as_tensor(array, device=sums.device).flatten(0, 1)

        choice = self._policy.to_choice(rows(action))
        taken = torch.nn.functional.one_hot(choice.long(), self._blocks[1]).flatten(1).double()
        if valid is not None:
            taken *= rows(valid).unsqueeze(1)
        self.add_products(sums, self._policy.prepare(rows(observation)), taken)

    def gain(self) -> float:
        return float(self.log_det(self.shared + self.unsent) - self.log_det(self.shared))

    def state_dict(self) -> dict[str, Any]:
        return {"shared": self.shared.cpu(), "unsent": self.unsent.cpu()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.shared.copy_(saved["shared"])
        self.unsent.copy_(saved["unsent"])


class VisitCounts(Information):
    """For one-hot observations, which are their own features: the sums are diagonal."""

    @classmethod
    def shape(cls, policy: QPolicy) -> tuple[int, ...]:
        return (1 + policy.observations.size, len(policy.choices) * max(policy.choices))

    def log_det(self, sums: Tensor) -> Tensor:
        return sums.log1p().sum()

    def add_products(self, sums: Tensor, x: Tensor, taken: Tensor) -> None:
        sums.index_add_(0, x, taken)


def information_class(policy: QPolicy) -> type[Information]:
    return VisitCounts if policy.one_hot else Information


def check_fits(policy: QPolicy, clients: int) -> None:
    """Each client has two sums, and a determinant needs room for three more."""
    size = 8 * (2 * clients + 3) * math.prod(information_class(policy).shape(policy))
    check_fits_in_memory("network.hidden", f"the covariances of {KEY}.sync=determinant", size)
