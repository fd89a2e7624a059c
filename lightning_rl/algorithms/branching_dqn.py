"""DQN for continuous actions (Tavakoli et al., 2018; Seyde et al., 2023)."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from lightning_rl.algorithms.dqn import DQN
from lightning_rl.algorithms.dqn.settings import QSettings
from lightning_rl.nn.branching import WITH_BINS
from lightning_rl.nn.q_policy import QPolicy
from lightning_rl.schema import Range


@dataclass(frozen=True, kw_only=True)
class BranchingSettings(QSettings):
    bins: Annotated[int, Range(2, 1024)] = 3
    bin_span: Annotated[float, Range(gt=0, le=1)] = 1.0
    dueling: bool = True


class BranchingDQN(DQN):
    """Each action dimension values its own bins, and Q is the mean of the values chosen.

    The best action is then the best bin of each dimension, so the update is DQN's own.
    """

    Settings: ClassVar[type] = BranchingSettings
    settings: BranchingSettings

    def policy_class(self) -> type[QPolicy]:
        return WITH_BINS[self.variant.policy_class]

    def make_policy(self, **options: Any) -> QPolicy:
        env, settings = self.interface, self.settings
        options |= {"bins": settings.bins, "bin_span": settings.bin_span}
        return self.policy_class()(env.observation_space, env.action_space, self.network, **options)
