"""Numbers that show whether an actor-critic is healthy; computed only when they are reported."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import ExplainedVariance

from lightning_rl.core.on_policy.batch import Batch, ValueInput
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.distributions import GaussianHead
from lightning_rl.nn.team import TeamPolicy

_Policy = ActorCriticPolicy | TeamPolicy
_PERCENTILES = (0, 5, 25, 50, 75, 95, 100)


class CriticDiagnostics:
    """The critic's explained variance, and its value of the env's first observation.

    Every rank must call this, as the explained variance is taken over all their steps.
    """

    def __init__(self, policy: _Policy, interface: EnvInterface) -> None:
        def as_batch(array: np.ndarray | None) -> Any:
            return None if array is None else torch.as_tensor(array, device=policy.device)[None]

        observations = interface.first_observation, interface.first_critic_observation
        observation, critic_observation = map(as_batch, observations)
        self._policy = policy
        self._probe = ValueInput(observation, policy.initial_state(1), critic_observation)
        self._explained = ExplainedVariance().to(policy.device).set_dtype(torch.float64)

    @torch.no_grad()
    def __call__(self, batch: Batch) -> dict[str, float]:
        policy, explained = self._policy, self._explained
        explained.reset()
        for part in batch.split(batch.passes):
            counted = part.weight > 0
            explained.update(part.value[counted].double(), part.target[counted].double())
        probed = self._probe.values(policy)
        return {
            "value/explained_variance": float(torch.as_tensor(explained.compute()).nan_to_num()),
            "value/probe": float(probed.flatten()[0]),
            "norm/weights": float(torch.nn.utils.get_total_norm(policy.parameters())),
        }


@torch.no_grad()
def histograms(policy: _Policy, observation: Tensor, state: Tensor) -> dict[str, float]:
    """Percentiles of each parameter, its gradient, and a Gaussian policy's means and sigmas."""
    samples: dict[str, Tensor] = {}
    for name, parameter in policy.named_parameters():
        samples[f"weights/{name}"] = parameter
        if parameter.grad is not None:
            samples[f"gradients/{name}"] = parameter.grad
    if isinstance(policy, ActorCriticPolicy) and isinstance(policy.head, GaussianHead):
        outputs, _ = policy.actor_outputs(observation, state)
        samples["mean"], log_sigma = policy.head.mean_and_log_sigma(outputs)
        samples["sigma"] = log_sigma.exp()
    return {
        f"histogram/{name}/p{percentile}": float(value)
        for name, tensor in samples.items()
        for percentile, value in zip(
            _PERCENTILES, np.percentile(tensor.float().cpu().numpy(), _PERCENTILES), strict=True
        )
    }
