"""The `algorithm` section for PICO, and what it makes of the `env` section."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from lightning_rl.envs.config import EnvConfig
from lightning_rl.errors import SettingError
from lightning_rl.mapf.network import Communication
from lightning_rl.mapf.sight import Sight
from lightning_rl.mapf.task import GridTask
from lightning_rl.schema import (
    Condition,
    Fraction,
    NonNegative,
    NonNegativeInt,
    Positive,
    PositiveInt,
    parse,
    setting,
    to_plain,
)
from lightning_rl.schema.ranges import AdamBeta

ENV_ID = "lightning_rl.mapf:GridEnv"

_NO_DEMONSTRATIONS = Condition("with no demonstrations", lambda run: not run.settings.demonstrates)
_NO_LABELS = Condition(
    "with no demonstrations or relabelling",
    lambda run: not (run.settings.demonstrates or run.settings.relabel_weight),
)
_NO_RL = Condition(
    "with no learning from reward",
    lambda run: run.settings.imitation_probability == 1 or not run.settings.rl_weight,
)


@dataclass(frozen=True, kw_only=True)
class PicoSettings:
    channels: list[PositiveInt] = setting([16], resume="weights")
    """The channels of each convolutional stage, which halves the window. Not for the `moves`
    observation."""
    convolutions: PositiveInt = setting(1, resume="weights")
    """Layers in each stage."""
    width: PositiveInt = setting(96, resume="weights")
    """The width of the hidden layers."""
    message_size: PositiveInt = setting(16, resume="weights")
    """The size of the message that an agent sends."""
    communication: Communication = "priority"
    """Agents hear [by priority](pico.md), the average of all in sight, nothing, or by priorities
    dealt to other agents."""
    rounds: PositiveInt = 4
    """Rounds of messages between moves. Only for the `moves` observation."""

    rollout_steps: PositiveInt = 8
    """Steps of each environment in a rollout, and how far gradients go back in time."""
    priming_steps: NonNegativeInt = 30_000
    """Environment steps at the start that are all demonstrations."""
    imitation_probability: Fraction = 0.5
    """The chance that a later rollout is a demonstration. 1 turns reinforcement learning off."""
    expert_max_steps: PositiveInt = setting(64, unused=_NO_DEMONSTRATIONS)
    """A longer plan counts as the expert's failure."""
    expert_search_budget: PositiveInt = setting(1_000, unused=_NO_DEMONSTRATIONS)
    """Joint steps that the expert tries."""
    expert_shorten_budget: NonNegativeInt = setting(400, unused=_NO_DEMONSTRATIONS)
    """States searched for each agent to shorten a plan."""
    relabel_weight: NonNegative = 0.0
    """Weight of the [one-step expert's](pico.md#experts) labels on the policy's own play."""
    priority_label: Literal["progress", "right_of_way"] = setting("progress", unused=_NO_LABELS)
    """What earns priority. `progress`: the move got nearer, or rested on the goal. `right_of_way`:
    it did so in a cell that another agent needed, and that one made no progress."""

    gamma: Fraction = setting(0.95, unused=_NO_RL)
    """The discount."""
    gae_lambda: Fraction = setting(0.8, unused=_NO_RL)
    """The lambda of generalised advantage estimation. 0 gives one-step errors, and 1 Monte Carlo
    returns."""
    reward_scale: Positive = setting(0.2, unused=_NO_RL)
    """Multiplies the value head's targets."""
    rl_weight: NonNegative = 1.0
    """Weight of the reinforcement-learning loss. At 0 the policy still plays, but only the expert
    teaches."""
    value_weight: NonNegative = setting(0.5, unused=_NO_RL)
    """Weight of the value loss."""
    entropy_weight: NonNegative = setting(0.01, unused=_NO_RL)
    """Weight of the bonus for the policy's entropy."""
    valid_weight: NonNegative = setting(0.5, unused=_NO_RL)
    """Weight of the loss on moves into walls. Give it 0 with the `moves` observation."""
    blocking_weight: NonNegative = setting(0.5, unused=_NO_RL)
    """Weight of the loss for predicting that an agent blocks another."""
    on_goal_weight: NonNegative = setting(0.1, unused=_NO_RL)
    """Weight of the loss for predicting that an agent is on its goal."""
    priority_weight: NonNegative = setting(0.5, unused=_NO_LABELS)
    """Weight of the loss for predicting the priority label."""

    lr: Positive = 3e-3
    """The learning rate at first."""
    lr_decay_steps: PositiveInt = 1_000_000
    """The rate is `lr / sqrt(1 + steps / lr_decay_steps)`."""
    anneal_fraction: Fraction = 0.5
    """Over this last share of the run, the rate also falls to zero."""
    betas: tuple[AdamBeta, AdamBeta] = (0.9, 0.99)
    """The decay rates of NAdam's two moments."""
    max_grad_norm: Positive | None = 1.0
    """The limit on the norm of each optimiser's gradient."""

    def __post_init__(self) -> None:
        if not (self.demonstrates or self.relabel_weight or self.rl_weight):
            raise SettingError(
                "algorithm.rl_weight",
                "nothing would be learned: algorithm.rl_weight, relabel_weight, priming_steps and "
                "imitation_probability are all 0",
            )

    @property
    def demonstrates(self) -> bool:
        """Whether any rollout is played by the expert."""
        return self.priming_steps > 0 or self.imitation_probability > 0

    def network_options(self, sight: Sight) -> dict[str, Any]:
        """The network's keys for this kind of observation; those of the other kind are refused."""
        window_keys, move_keys = ["channels", "convolutions"], ["rounds"]
        is_moves = sight.observation == "moves"
        used, unused = (move_keys, window_keys) if is_moves else (window_keys, move_keys)
        for name in unused:
            if getattr(self, name) != getattr(PicoSettings(), name):
                key = f"algorithm.{name}"
                raise SettingError(
                    key, f"{key} does not apply to env.kwargs.observation={sight.observation}"
                )
        side = sight.field_of_view
        most = (side + 1).bit_length() - 2
        if len(self.channels) > most:
            raise SettingError(
                "algorithm.channels",
                f"algorithm.channels has {len(self.channels)} stages that each halve the window, "
                f"and one of {side}x{side} allows {most}",
            )
        return {
            key: getattr(self, key) for key in [*used, "width", "message_size", "communication"]
        }

    def lr_at(self, env_steps: float, progress: float) -> float:
        """The paper's inverse-square-root decay, then a straight line to zero at the run's end."""
        left = min((1 - progress) / self.anneal_fraction, 1.0) if self.anneal_fraction else 1.0
        return left * self.lr / (1 + env_steps / self.lr_decay_steps) ** 0.5


def read_task(env: EnvConfig) -> GridTask:
    if to_plain(env.id) not in (ENV_ID, "lightning_rl.mapf.env:GridEnv"):
        raise SettingError("env.id", f"pico trains only on env.id={ENV_ID}, not on {env.name}")
    refuse_changes("env", env, EnvConfig(id=env.id), "num_envs", "kwargs", "max_episode_steps")
    return parse(GridTask, env.kwargs, "env.kwargs")


def refuse_changes(section: str, given: Any, default: Any, *used: str) -> None:
    """Refuse a key of a shared section that would have no effect here."""
    for name in (each.name for each in fields(given) if each.name not in used):
        value, usual = getattr(given, name), getattr(default, name)
        if value != usual and not (usual == "auto" and value is False):
            raise SettingError(f"{section}.{name}", f"{section}.{name} does not apply to pico")
