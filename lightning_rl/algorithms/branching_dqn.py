"""DQN for continuous actions (Tavakoli et al., 2018; Seyde et al., 2023)."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from lightning_rl.algorithms.dqn import DQN
from lightning_rl.algorithms.dqn.settings import QSettings
from lightning_rl.core.signature import document_settings
from lightning_rl.errors import SettingError
from lightning_rl.nn.branching import BRANCHING_POLICIES, BranchingPolicy
from lightning_rl.nn.q_policy import QPolicy
from lightning_rl.schema import Condition, PositiveInt, Range, setting
from lightning_rl.schema.ranges import PositiveFraction

_DISCRETE = Condition("on discrete actions", lambda run: not run.policy.is_binned)


@dataclass(frozen=True, kw_only=True)
class BranchingSettings(QSettings):
    bins: Annotated[int, Range(2, 1024)] = setting(3, unused=_DISCRETE, resume="weights")
    """Evenly spaced values in each action dimension, both ends included."""
    bin_span: PositiveFraction = setting(1.0, unused=_DISCRETE, resume="weights")
    """The part of each dimension's range that the bins cover, about its middle."""
    initial_span: PositiveFraction | None = None
    """Only the bins within this part are allowed at first. It widens evenly to `bin_span`."""
    growth_steps: PositiveInt | None = None
    """The environment steps that the widening takes. `null` is half of `total_steps`."""
    dueling: bool = True
    joint_actions: bool | Literal["auto"] = False


@document_settings
class BranchingDQN(DQN):
    """Each action dimension values its own bins, and Q is the mean of the values chosen.

    The best action is then the best bin of each dimension, so the update is DQN's own.
    """

    Settings: type = BranchingSettings
    settings: BranchingSettings
    policy: BranchingPolicy

    def policy_class(self) -> type[QPolicy]:
        return BRANCHING_POLICIES[self.variant.policy_class]

    def make_policy(self, **options: Any) -> QPolicy:
        env, settings = self.interface, self.settings
        options |= {"bins": settings.bins, "bin_span": settings.bin_span}
        if settings.initial_span:
            options["initial_span"] = settings.initial_span
        elif settings.growth_steps:
            key = "algorithm.growth_steps"
            raise SettingError(key, f"{key} needs algorithm.initial_span")
        return self.policy_class()(env.observation_space, env.action_space, self.network, **options)

    def behavior_policy(self) -> QPolicy:
        """Larger actions come within reach as training goes on (Seyde et al., 2024)."""
        settings = self.settings
        if settings.initial_span:
            done = min(self.env_steps / (settings.growth_steps or self.total_steps / 2), 1)
            span = settings.initial_span + done * (settings.bin_span - settings.initial_span)
            self.policy.span.clamp_(min=span)  # a resume with more steps takes none away
            self.metrics.add("schedule/span", self.policy.span.clone())
        return super().behavior_policy()
