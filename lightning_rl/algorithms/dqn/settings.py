"""The `algorithm` section of the DQN family."""

from dataclasses import dataclass
from typing import Literal

from lightning_rl.algorithms.dqn.federation_settings import FederationSettings
from lightning_rl.core.bonus import BonusConfig
from lightning_rl.core.joint_actions import JointActionSettings
from lightning_rl.core.off_policy.settings import OffPolicySettings
from lightning_rl.errors import SettingError
from lightning_rl.schema import (
    Condition,
    Fraction,
    NonNegative,
    NonNegativeInt,
    Positive,
    PositiveInt,
    setting,
)
from lightning_rl.schema.ranges import AdamBeta, PositiveFraction


def _only_for(*variants: str) -> Condition:
    text = f"unless algorithm.variant is {' or '.join(variants)}"
    return Condition(text, lambda run: run.settings.variant not in variants)


def _network_of(variant: object) -> object:
    """These variants have the same network, so they can take each other's weights."""
    return "plain" if variant in ("double", "langevin") else variant


_NO_EPSILON = Condition(
    "without algorithm.epsilon_greedy=true", lambda run: not run.settings.uses_epsilon
)
_QUANTILES = Condition(
    "with algorithm.quantiles, which have their own loss", lambda run: run.settings.quantiles
)
_DRAWN_ONCE = Condition(
    "without algorithm.redraw_every_steps", lambda run: not run.settings.redraw_every_steps
)


@dataclass(frozen=True, kw_only=True)
class QSettings(JointActionSettings, OffPolicySettings):
    """Other variants' keys draw only a warning, so that `variant` alone switches between them."""

    variant: Literal["plain", "double", "noisy", "bootstrapped", "phe", "langevin"] = setting(
        "double", resume="weights", compare_by=_network_of
    )
    """[The variant](dqn.md#the-variants) of DQN. A resume or `init_from` must keep it, except among
    `plain`, `double` and `langevin`, which have the same network."""
    dueling: bool = setting(False, resume="weights")
    """Learn a state value plus centred advantages."""
    quantiles: PositiveInt | None = setting(None, resume="weights")
    """Learn this many [quantiles](quantiles.md) of each return, in place of its mean."""
    one_hot: bool = setting(False, resume="weights")
    """The observations are [one-hot](exploration.md#one-hot-observations), so store and look up
    their positions."""
    loss: Literal["huber", "squared"] = setting("squared", unused=_QUANTILES)
    """The loss on the TD error. Only `squared` learns the expected return: `huber` gives too little
    weight to rare, large errors, such as the end of a long episode."""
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
    epsilon_start: Fraction = setting(1.0, unused=_NO_EPSILON)
    """The chance of a random action at first."""
    epsilon_end: Fraction = setting(0.05, unused=_NO_EPSILON)
    """The chance of a random action at the end of its linear fall."""
    epsilon_steps: NonNegativeInt = setting(10_000, unused=_NO_EPSILON)
    """The environment steps that the fall takes."""

    noisy_sigma: Positive = setting(0.4, unused=_only_for("noisy"), resume="initial")
    """The noise starts at this over the square root of a layer's inputs."""

    members: PositiveInt = setting(10, unused=_only_for("bootstrapped", "phe"), resume="weights")
    """The size of the ensemble."""
    prior_scale: NonNegative = setting(3.0, unused=_only_for("bootstrapped"), resume="weights")
    """The weight of each member's fixed random prior."""
    mask_probability: PositiveFraction = setting(0.5, unused=_only_for("bootstrapped"))
    """A member's chance to learn from a transition."""

    summed_loss: bool = setting(True, unused=_only_for("phe", "langevin"), resume="fixed")
    """Set the penalty and the noise against [the sum over the
    buffer](exploration.md#sampling-a-posterior), not the mean."""

    redraw_every_steps: PositiveInt | None = setting(None, unused=_only_for("phe"))
    """Environment steps between fresh draws of all its noise. With `null` it is drawn
    once."""
    reward_noise: NonNegative = setting(0.01, unused=_only_for("phe"))
    """The standard deviation of the noise on rewards."""
    weight_noise: NonNegative = setting(
        0.01, unused=_only_for("phe"), resume="fixed", resume_when=_DRAWN_ONCE
    )
    """The standard deviation of the noise in the weight penalty."""
    weight_penalty: NonNegative = setting(1e-5, unused=_only_for("phe"))
    """The weight of that penalty."""

    sgld_steps: PositiveInt = setting(4, unused=_only_for("langevin"))
    """Multiplies `updates_per_rollout`; each step draws a new minibatch."""
    sgld_a: NonNegative = setting(1.0, unused=_only_for("langevin"))
    """The weight of the Adam-like drift."""
    sgld_s: NonNegative = setting(1e-4, unused=_only_for("langevin"))
    """The scale of the noise."""
    sgld_decay: NonNegative = setting(4e-8, unused=_only_for("langevin"))
    """The strength of a Gaussian prior on the weights. Its variance is `sgld_s^2` over this."""

    @property
    def uses_epsilon(self) -> bool:
        """Whether exploration is epsilon-greedy."""
        by_default = self.variant in ("plain", "double")
        return by_default if self.epsilon_greedy is None else self.epsilon_greedy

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
        if isinstance(self.bonus, BonusConfig) and self.one_hot:
            raise SettingError(
                "algorithm.bonus",
                "algorithm.bonus cannot be used with algorithm.one_hot, which stores no "
                "observations",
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
