"""The keys of the `algorithm` section that every off-policy algorithm has."""

from dataclasses import dataclass

from lightning_rl.core.bonus import BonusSettings
from lightning_rl.core.rewards import RewardSettings
from lightning_rl.core.schedules import Schedule
from lightning_rl.schema import Condition, Fraction, NonNegativeInt, Positive, PositiveInt, setting

_UNIFORM = Condition("without algorithm.prioritized=true", lambda run: not run.settings.prioritized)
_NO_HINDSIGHT = Condition("without algorithm.her=true", lambda run: not run.settings.her)


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(BonusSettings, RewardSettings):
    lr: Positive = 1e-3
    """The learning rate."""
    lr_schedule: Schedule = "constant"
    """`linear` takes the learning rates to zero at `total_steps`."""
    batch_size: PositiveInt = 128
    """Transitions in an update, over all devices."""
    rollout_steps: PositiveInt = 4
    """Steps of each environment in a rollout."""
    updates_per_rollout: PositiveInt = 4
    """Gradient steps after each rollout."""
    learning_starts: NonNegativeInt = 1_000
    """Steps of uniformly random actions before the first update."""

    buffer_size: PositiveInt = 100_000
    """Transitions in the replay buffer, over all devices. A buffer too large for the machine is
    refused at the start."""
    save_buffer: bool = True
    """Keep the buffer in checkpoints. Without it, a resumed run collects `learning_starts` steps
    with its policy before it learns again."""
    n_step: PositiveInt = 1
    """Rewards summed before bootstrapping. A window stops early at an episode's end and at the
    newest step."""
    prioritized: bool = False
    """Draw transitions in proportion to their TD error's size, to the power `priority_exponent`."""
    priority_exponent: Fraction = setting(0.6, unused=_UNIFORM)
    """That power. 0 is uniform."""
    priority_correction: Fraction = setting(0.4, unused=_UNIFORM)
    """The power of the importance weights, which rises to 1 over the run."""
    her: bool = setting(False, resume="fixed")
    """[Hindsight replay](hindsight.md), for a goal environment."""
    her_ratio: Fraction = setting(0.8, unused=_NO_HINDSIGHT)
    """The share of replayed transitions that get a new goal."""

    compile: bool = False
    """[Compile the update](fast-path.md#compiling) with torch."""
