"""Settings that change over a run, and users' learning-rate schedulers."""

import logging
from collections.abc import Sequence
from typing import Any, Literal

import pytorch_lightning as pl
from pytorch_lightning.utilities.types import LRSchedulerConfig
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lightning_rl.core.hooks import overrides
from lightning_rl.errors import InputError

logger = logging.getLogger(__name__)

Schedule = Literal["constant", "linear"]
_STEPPING_HOOKS = (
    "training_step",
    "on_train_batch_end",
    "on_validation_epoch_end",
    "on_validation_end",
)


def scheduled(value: float, schedule: Schedule, progress: float) -> float:
    """`value`, falling to zero over the run if the schedule is linear."""
    return value * (1 - progress) if schedule == "linear" else value


class LearningRates:
    """Keeps optimisers' settings as configured, and moves their learning rates.

    Lightning steps no scheduler under manual optimisation, so this does: after each gradient step
    if its interval is "step", and otherwise after each rollout that was learned from. One that the
    user's own code is seen to step is left to it.
    """

    def __init__(
        self,
        module: pl.LightningModule,
        optimizers: Sequence[Optimizer],
        configs: Sequence[LRSchedulerConfig],
    ) -> None:
        for config in filter(_needs_own_code, configs):
            problem = (
                f"{type(config.scheduler).__name__} has a monitor or a frequency, which Lightning "
                "ignores under manual optimisation; step it yourself, as in on_validation_end"
            )
            if not any(overrides(module, name, pl.LightningModule) for name in _STEPPING_HOOKS):
                raise InputError(problem)
            logger.warning(problem)
        self.configs, self._module = list(configs), module
        taken = [config.scheduler.optimizer for config in configs]
        self._configured = [
            (optimizer, [_settings(group) for group in optimizer.param_groups])
            for optimizer in optimizers
            if optimizer not in taken
        ]
        self._stepped: set[Optimizer] = set()
        self._has_warned = False
        self._left_at: dict[int, Any] = {}

    def start(self, is_resumed: bool) -> None:
        """Note where the schedulers stand, and undo the old settings of restored optimisers."""
        self._left_at = {
            id(x): _position(x.scheduler) for x in self.configs if not _needs_own_code(x)
        }
        for optimizer, settings in self._configured if is_resumed else ():
            for group, own in zip(optimizer.param_groups, settings, strict=False):
                group.update(own)

    def scale(self, factor: float, key: str) -> None:
        """Set each rate to `factor` times the configured one, as the setting `key` asks."""
        if self.configs and not self._has_warned:
            self._has_warned = True
            logger.warning("%s does not apply to an optimiser that has a scheduler", key)
        for optimizer, settings in self._configured:
            for group, own in zip(optimizer.param_groups, settings, strict=False):
                group["lr"] = factor * own["lr"]

    def after_step(self, optimizer: Optimizer) -> None:
        if self.configs:
            self._stepped.add(optimizer)
            self._advance("step", {optimizer})

    def after_rollout(self) -> None:
        if self._stepped:
            self._advance("epoch", self._stepped)
            self._stepped.clear()

    def _advance(self, interval: str, optimizers: set[Optimizer]) -> None:
        for config in self.configs:
            scheduler = config.scheduler
            is_due = config.interval == interval and scheduler.optimizer in optimizers
            if is_due and _position(scheduler) == self._left_at.get(id(config), -1):
                self._module.lr_scheduler_step(scheduler, None)
                self._left_at[id(config)] = _position(scheduler)


def _needs_own_code(config: LRSchedulerConfig) -> bool:
    return isinstance(config.scheduler, ReduceLROnPlateau) or config.frequency != 1


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key != "params"}


def _position(scheduler: Any) -> Any:
    return getattr(scheduler, "last_epoch", None)
