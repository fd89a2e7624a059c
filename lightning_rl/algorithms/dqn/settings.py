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
    dueling: bool = False
    quantiles: PositiveInt | None = None
    one_hot: bool = False
    loss: Literal["huber", "squared"] = "huber"
    lr_schedule: Schedule = "constant"
    adam_betas: tuple[AdamBeta, AdamBeta] = (0.9, 0.999)
    adam_eps: Positive | None = None  # None: 1e-8, or 1e-15 for phe with a summed loss
    max_grad_norm: Positive | None = 10.0
    target_every_steps: PositiveInt = 250
    tau: PositiveFraction = 1.0

    epsilon_greedy: bool | None = None  # by default, for plain and double only
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_steps: NonNegativeInt = 10_000

    noisy_sigma: Positive = 0.4

    members: PositiveInt = 10  # bootstrapped and phe
    prior_scale: NonNegative = 3.0
    mask_probability: PositiveFraction = 0.5

    # phe and langevin: the penalty and the noise are set against the loss summed over the buffer.
    summed_loss: bool = False

    redraw_every_steps: PositiveInt | None = None
    reward_noise: NonNegative = 0.01
    weight_noise: NonNegative = 0.01
    weight_penalty: NonNegative = 1e-5

    sgld_steps: PositiveInt = 4
    sgld_a: NonNegative = 1.0
    sgld_s: NonNegative = 1e-4
    sgld_decay: NonNegative = 0.0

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
    federation: FederationSettings | None = None  # for the wrapper that this section brings in
