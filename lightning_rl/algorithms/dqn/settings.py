"""The `algorithm` section of the DQN family."""

from dataclasses import dataclass
from typing import Literal

from lightning_rl.core.clients import FederationSettings
from lightning_rl.core.off_policy.settings import OffPolicySettings
from lightning_rl.core.schedules import Schedule
from lightning_rl.errors import SettingError
from lightning_rl.schema import Fraction, NonNegative, NonNegativeInt, Positive, PositiveInt
from lightning_rl.schema.ranges import AdamBeta, PositiveFraction


@dataclass(frozen=True, kw_only=True)
class QSettings(OffPolicySettings):
    """Other variants' keys draw only a warning, so that `variant` alone switches between them."""

    variant: Literal["plain", "double", "noisy", "bootstrapped", "phe", "langevin"] = "double"
    """[The variant](dqn.md#the-variants) of DQN."""
    dueling: bool = False
    """Learn a state value plus centred advantages."""
    quantiles: PositiveInt | None = None
    """Learn this many [quantiles](quantiles.md) of each return, in place of its mean."""
    one_hot: bool = False
    """The observations are [one-hot](exploration.md#one-hot-observations), so store and look up
    their positions."""
    loss: Literal["huber", "squared"] = "huber"
    """The loss on the TD error."""
    lr_schedule: Schedule = "constant"
    """`linear` takes the learning rates to zero at `total_steps`."""
    adam_betas: tuple[AdamBeta, AdamBeta] = (0.9, 0.999)
    """The decay rates of Adam's two moments."""
    adam_eps: Positive | None = None
    """Adam's epsilon. `null` is 1e-8, or 1e-15 for `phe` with `summed_loss`."""
    max_grad_norm: Positive | None = 10.0
    """The limit on the norm of each optimiser's gradient."""
    target_every_steps: PositiveInt = 250
    """Environment steps between updates of the target network, at most one a rollout."""
    tau: PositiveFraction = 1.0
    """How far a target network moves towards its source at each of its updates."""

    epsilon_greedy: bool | None = None
    """Explore with random actions. `null` does so for `plain` and `double` only."""
    epsilon_start: Fraction = 1.0
    """The chance of a random action at first."""
    epsilon_end: Fraction = 0.05
    """The chance of a random action at the end of its linear fall."""
    epsilon_steps: NonNegativeInt = 10_000
    """The environment steps that the fall takes."""

    noisy_sigma: Positive = 0.4
    """For `noisy`. The noise starts at this over the square root of a layer's inputs."""

    members: PositiveInt = 10
    """For `bootstrapped` and `phe`. The size of the ensemble."""
    prior_scale: NonNegative = 3.0
    """For `bootstrapped`. The weight of each member's fixed random prior."""
    mask_probability: PositiveFraction = 0.5
    """For `bootstrapped`. A member's chance to learn from a transition."""

    # phe and langevin: the penalty and the noise are set against the loss summed over the buffer.
    summed_loss: bool = False
    """For `phe` and `langevin`. Set the penalty and the noise against [the sum over the
    buffer](exploration.md#sampling-a-posterior), not the mean. It cannot change on resume."""

    redraw_every_steps: PositiveInt | None = None
    """For `phe`. Environment steps between fresh draws of all its noise. With `null` it is drawn
    once, and `weight_noise` cannot change on resume."""
    reward_noise: NonNegative = 0.01
    """For `phe`. The standard deviation of the noise on rewards."""
    weight_noise: NonNegative = 0.01
    """For `phe`. The standard deviation of the noise in the weight penalty."""
    weight_penalty: NonNegative = 1e-5
    """For `phe`. The weight of that penalty."""

    sgld_steps: PositiveInt = 4
    """For `langevin`. Multiplies `updates_per_rollout`; each step draws a new minibatch."""
    sgld_a: NonNegative = 1.0
    """For `langevin`. The weight of the Adam-like drift."""
    sgld_s: NonNegative = 1e-4
    """For `langevin`. The scale of the noise."""
    sgld_decay: NonNegative = 0.0
    """For `langevin`. The strength of a Gaussian prior on the weights."""

    def __post_init__(self) -> None:
        if self.quantiles and self.variant == "phe":
            raise SettingError(
                "algorithm.quantiles",
                "algorithm.quantiles cannot be used with algorithm.variant=phe, whose perturbed "
                "rewards are not the distribution to learn; bootstrapped is the nearest variant",
            )
        if self.her and self.one_hot:
            raise SettingError(
                "algorithm.her",
                "algorithm.her cannot be used with algorithm.one_hot, which stores no goals",
            )
        if self.compile and self.variant == "noisy":
            raise SettingError(
                "algorithm.compile",
                "algorithm.compile cannot be used with algorithm.variant=noisy, whose layers draw "
                "random numbers inside the loss; turn it off",
            )
        if self.variant == "langevin" and self.summed_loss and not self.sgld_decay:
            raise SettingError(
                "algorithm.sgld_decay",
                "algorithm.sgld_decay must be above 0 with algorithm.summed_loss, or a weight that "
                "no data pins down has no posterior; sgld_s^2 / sgld_decay is the prior's variance",
            )


@dataclass(frozen=True, kw_only=True)
class DQNSettings(QSettings):
    federation: FederationSettings | None = None
    """Train [several clients](federation.md) that share what they learn. `{}` turns it on with its
    defaults."""
