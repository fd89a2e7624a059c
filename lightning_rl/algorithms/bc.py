"""Behaviour cloning (Pomerleau, 1991)."""

from torch import Tensor

from lightning_rl.core.offline import Offline, OfflineSettings
from lightning_rl.core.signature import document_settings
from lightning_rl.data.datasets.dataset import Transitions


@document_settings
class BC(Offline):
    """Maximises the likelihood of the dataset's actions, and never reads its rewards."""

    Settings: type = OfflineSettings
    supports_composite_actions = True

    def build(self) -> None:
        super().build()
        self.policy.critic.requires_grad_(False)  # it is there for a run that goes on with PPO

    def loss(self, batch: Transitions) -> Tensor:
        """`-log pi(a | s)`."""
        loss = -self.log_prob(batch).mean()
        self.metrics.add("loss/policy", loss)
        return loss
