"""The six ways to explore. Each changes only what sets it apart from the one that it extends."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_rl.algorithms.dqn.settings import QSettings
from lightning_rl.core.local_state import LocalState
from lightning_rl.data.replay import ReplayBatch, ReplayBuffer
from lightning_rl.data.rollout import Rollout
from lightning_rl.errors import SettingError
from lightning_rl.functional.q_learning import action_value, best_actions, best_value, double_value
from lightning_rl.nn.q_policy import OptimisticQPolicy, QPolicy, SampledQPolicy
from lightning_rl.nn.sgld import AdamSGLD, PreconditionedSGLD


class Plain(nn.Module):
    """DQN (Mnih et al., 2015): epsilon-greedy, and the target network's best next value."""

    policy_class: ClassVar[type[QPolicy]] = QPolicy
    needs_data_size: ClassVar[bool] = False  # under `summed_loss`
    generator: torch.Generator | None = None

    def __init__(self, settings: QSettings) -> None:
        super().__init__()
        self.settings = settings
        self.steps_per_update = 1

    def policy_options(self) -> dict[str, Any]:
        return {}

    def attach(self, policy: QPolicy) -> None:
        """Make whatever depends on the policy's shape, and is saved with the weights."""

    def optimizer(self, weights: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(weights, fused=True, **self._optimizer_options())

    def start(self, local: LocalState, optimizer: Any) -> None:
        self.generator = local.generator("variant")

    def count_data(self, size: int) -> None:
        """Record how many transitions all ranks hold, if the loss is summed over them."""

    def redraw(self, replay: ReplayBuffer, seed: int) -> None:
        """Begin a new fit. Learners whose weights must agree are given one `seed`."""

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        """What is drawn once for each transition, as it is stored."""
        return {}

    def reward(self, batch: ReplayBatch) -> Tensor:
        """`[batch]`, or `[member, batch]`."""
        return batch.reward

    def next_value(self, online: QPolicy, target: QPolicy, batch: ReplayBatch) -> Tensor:
        """`[member, batch]`."""
        allowed = online.allowed(batch.next_action_mask)
        return best_value(target.values(batch.next_observation), allowed)

    def next_quantiles(self, online: QPolicy, target: QPolicy, batch: ReplayBatch) -> Tensor:
        """Those of the action with the best mean, `[quantile, member, batch]`."""
        quantiles = target.quantiles(batch.next_observation)
        best = best_actions(quantiles.mean(0), online.allowed(batch.next_action_mask))
        return action_value(quantiles, best)

    def loss(self, errors: Tensor, batch: ReplayBatch, online: QPolicy) -> Tensor:
        """The number to minimise, from the loss on each TD error, `[member, batch]`."""
        return batch.mean(errors)

    def _optimizer_options(self, eps: float = 1e-8) -> dict[str, Any]:
        settings = self.settings
        return {"lr": settings.lr, "betas": settings.adam_betas, "eps": settings.adam_eps or eps}

    def _for_each_member(self, rollout: Rollout) -> Tensor:
        return rollout.reward.new_empty(*rollout.terminated.shape, self.settings.members)


class Double(Plain):
    """The online network picks the next action, and the target network values it."""

    def next_value(self, online: QPolicy, target: QPolicy, batch: ReplayBatch) -> Tensor:
        values = online.values(batch.next_observation, self.generator)
        target_values = target.values(batch.next_observation, self.generator)
        return double_value(values, target_values, online.allowed(batch.next_action_mask))

    def next_quantiles(self, online: QPolicy, target: QPolicy, batch: ReplayBatch) -> Tensor:
        values = online.values(batch.next_observation, self.generator)
        quantiles = target.quantiles(batch.next_observation, self.generator)
        return double_value(values, quantiles, online.allowed(batch.next_action_mask))


class Noisy(Double):
    """Greedy under weight noise whose size is learned (Fortunato et al., 2018)."""

    def policy_options(self) -> dict[str, Any]:
        return {"noisy_sigma": self.settings.noisy_sigma}


class Bootstrapped(Plain):
    """Each member has its own prior, target and share of the data (Osband et al., 2018)."""

    policy_class = SampledQPolicy

    def policy_options(self) -> dict[str, Any]:
        return {"members": self.settings.members, "prior_scale": self.settings.prior_scale}

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        draws = self._for_each_member(rollout).uniform_(generator=self.generator)
        return {"mask": draws < self.settings.mask_probability}

    def loss(self, errors: Tensor, batch: ReplayBatch, online: QPolicy) -> Tensor:
        return batch.mean(errors * batch.extras["mask"].T)


class PerturbedHistory(Plain):
    """Members fit perturbed rewards, and the most optimistic one acts (Hsu et al., 2024).

    Both kinds of noise stay through a fit. Drawn for each minibatch, they would average away.
    """

    policy_class = OptimisticQPolicy
    needs_data_size = True
    xi: Tensor
    data_size: Tensor

    def policy_options(self) -> dict[str, Any]:
        return {"members": self.settings.members}

    def attach(self, policy: QPolicy) -> None:
        count = sum(weight.numel() for weight in policy.q.parameters())
        self.register_buffer("xi", self.settings.weight_noise * torch.randn(count))
        size = torch.ones((), dtype=torch.int64)
        self.register_buffer("data_size", size, persistent=self.settings.summed_loss)

    def optimizer(self, weights: list[nn.Parameter]) -> torch.optim.Optimizer:
        if not self.settings.summed_loss:
            return super().optimizer(weights)
        # A weight that no data reaches has only the penalty's gradient, far below the usual eps.
        return torch.optim.Adam(weights, fused=True, **self._optimizer_options(eps=1e-15))

    def count_data(self, size: int) -> None:
        self.data_size.fill_(size)

    def redraw(self, replay: ReplayBuffer, seed: int) -> None:
        settings, generator = self.settings, torch.Generator(self.xi.device).manual_seed(seed)
        self.xi.normal_(0, settings.weight_noise, generator=generator)
        noise = self.xi.new_empty(replay.filled, settings.members, dtype=torch.float32)
        noise.normal_(0, settings.reward_noise, generator=self.generator)
        replay.replace_extra("reward_noise", noise)

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        draws = self._for_each_member(rollout).normal_(generator=self.generator)
        return {"reward_noise": self.settings.reward_noise * draws}

    def reward(self, batch: ReplayBatch) -> Tensor:
        return batch.reward + batch.extras["reward_noise"].T

    def next_value(self, online: QPolicy, target: QPolicy, batch: ReplayBatch) -> Tensor:
        values = super().next_value(online, target, batch)
        return values.amax(0).expand_as(values)

    def loss(self, errors: Tensor, batch: ReplayBatch, online: QPolicy) -> Tensor:
        perturbed = torch.cat([weight.flatten() for weight in online.q.parameters()]) + self.xi
        penalty = self.settings.weight_penalty * perturbed.dot(perturbed)
        return batch.mean(errors) + penalty / (self.settings.members * self.data_size)


class Langevin(Double):
    """Noisy gradient steps keep the weights a sample of their posterior (Ishfaq et al., 2024)."""

    needs_data_size = True

    def __init__(self, settings: QSettings) -> None:
        super().__init__(settings)
        self.steps_per_update = settings.sgld_steps

    def attach(self, policy: QPolicy) -> None:
        if self.settings.summed_loss:  # so that a run is not resumed with the other optimiser
            self.register_buffer("summed_loss", torch.tensor(True))

    def optimizer(self, weights: list[nn.Parameter]) -> torch.optim.Optimizer:
        settings = self.settings
        a, s, decay = settings.sgld_a, settings.sgld_s, settings.sgld_decay
        sampler = PreconditionedSGLD if settings.summed_loss else AdamSGLD
        return sampler(weights, a=a, s=s, weight_decay=decay, **self._optimizer_options())

    def start(self, local: LocalState, optimizer: Any) -> None:
        optimizer.generator = local.generator("langevin", same_on_all_ranks=True)
        self._sampler = optimizer
        if self.settings.summed_loss and not isinstance(optimizer, PreconditionedSGLD):
            raise SettingError(
                "algorithm.summed_loss",
                "algorithm.summed_loss works through PreconditionedSGLD, and configure_optimizers "
                f"gave {type(optimizer).__name__}; use that one, or turn it off",
            )

    def count_data(self, size: int) -> None:
        self._sampler.data_size = size


VARIANTS: dict[str, type[Plain]] = {
    "plain": Plain,
    "double": Double,
    "noisy": Noisy,
    "bootstrapped": Bootstrapped,
    "phe": PerturbedHistory,
    "langevin": Langevin,
}
