"""What SAC, TD3 and their variants share: an actor that maximises the values of its critics."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_rl.core.off_policy.base import OffPolicy
from lightning_rl.core.off_policy.settings import OffPolicySettings
from lightning_rl.core.off_policy.targets import TargetUpdater, frozen_copy
from lightning_rl.data.replay import ReplayBatch
from lightning_rl.functional.returns import td_target
from lightning_rl.nn.continuous import SquashedPolicy
from lightning_rl.schema import Positive, PositiveInt, setting
from lightning_rl.schema.ranges import PositiveFraction


@dataclass(frozen=True, kw_only=True)
class CriticSettings(OffPolicySettings):
    batch_size: PositiveInt = 256
    updates_per_rollout: PositiveInt = 16
    critics: PositiveInt = setting(2, resume="weights")
    """The size of the ensemble of critics."""
    tau: PositiveFraction = 0.005
    """How far a target network moves towards its source at each of its updates."""
    critic_lr: Positive | None = None
    """The critics' learning rate. `null` is `lr`."""


class QActorCritic(OffPolicy):
    """Fits the critics and keeps their targets; a subclass's `build` first makes `self.policy`.

    The actor's loss sends no gradient to the critics, so an update adds up its losses and takes
    one backward pass, one exchange between ranks and one optimiser step.
    """

    Settings: type = CriticSettings
    defaults: ClassVar[dict[str, Any]] = {"network": {"hidden": [256, 256], "activation": "relu"}}
    settings: CriticSettings
    policy: SquashedPolicy

    def build(self) -> None:
        self.target_critics = frozen_copy(self.policy.critics)

    def reset_targets(self) -> None:
        self.target_critics.load_state_dict(self.policy.critics.state_dict())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Return one Adam, with a parameter group for the actor and one for the critics."""
        settings = self.settings
        critics = [p for p in self.policy.critics.parameters() if p.requires_grad]
        others = self.added_parameters.besides(self, critics)
        rates = (others, settings.lr), (critics, settings.critic_lr or settings.lr)
        groups = [{"params": weights, "lr": lr} for weights, lr in rates]
        return torch.optim.Adam(groups, fused=True)

    def start(self) -> None:
        super().start()
        self.generator = self.local.generator("updates")
        self.target_updaters: list[TargetUpdater] = [
            TargetUpdater(self.target_critics, self.policy.critics)
        ]

    def sample_noise(self, batch: ReplayBatch) -> Tensor:
        """Sample standard normal noise, `[batch, actions]`."""
        return torch.empty_like(batch.action).normal_(generator=self.generator)

    def critic_loss(
        self, x: Tensor, batch: ReplayBatch, next_value: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Compute the critics' loss.

        Args:
            x: What the critics read of each observation, `[batch, features]`.
            batch: The transitions.
            next_value: The value to bootstrap from, `[batch]`, with no gradient.

        Returns:
            The mean squared TD error, and the size of each transition's, `[batch]`.
        """
        value = self.policy.critics(x, batch.action)
        error = td_target(batch.reward, batch.discount, next_value) - value
        loss = batch.mean(error.square())
        return loss, self._log_critics(loss, value, error)

    def _log_critics(self, loss: Tensor, value: Tensor, error: Tensor) -> Tensor:
        """Log values and TD errors `[member, batch]`, and give the errors' sizes, `[batch]`."""
        size = error.detach().abs().mean(0)
        self.metrics.add("loss/q", loss)
        self.metrics.add("value/q_mean", value.detach().mean())
        self.metrics.add("value/td_error", size.mean())
        return size

    def action_values(self, x: Tensor, action: Tensor) -> Tensor:
        """Q, `[member, batch]`, with a gradient for `action` and none for the critics."""
        critics = self.policy.critics
        weights = {name: weight.detach() for name, weight in critics.named_parameters()}
        return torch.func.functional_call(critics, weights, (x, action), tie_weights=False)

    def update_targets(self) -> None:
        """Move each target network a fraction `tau` towards its source."""
        for updater in self.target_updaters:
            updater.step(self.settings.tau)


class DelayedActor(QActorCritic):
    """Gives `train_minibatch` a second argument, which is true once in `policy_delay` updates."""

    has_partial_losses = True
    settings: Any

    def build(self) -> None:
        super().build()
        self.updates = 0

    def update(self, batch: ReplayBatch) -> Tensor:
        self.updates += 1
        with_actor = self.updates % self.settings.policy_delay == 0
        return self.captured(self.train_minibatch)(batch, with_actor)

    def get_extra_state(self) -> Tensor:
        """The count of updates is saved with the weights, so that a resumed delay keeps time."""
        return torch.tensor(self.updates)

    def set_extra_state(self, state: Tensor) -> None:
        self.updates = int(state)
