"""Stop a search's run early when its evaluations lag behind the other trials'."""

import signal

import pytorch_lightning as pl
from optuna.trial import Trial

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.tracking import RunLogger, record

_WARMUP_FRACTION = 0.25  # of total_steps: the earliest returns say little about the last


class Pruner(pl.Callback):
    """Reports each evaluation to an Optuna trial, and stops the run if the trial is pruned."""

    def __init__(self, trial: Trial) -> None:
        self.pruned = False
        self._trial = trial

    def on_validation_end(self, trainer: pl.Trainer, module: Algorithm) -> None:
        if trainer.sanity_checking or module.steps.evaluated_at != module.env_steps or self.pruned:
            return
        if "eval/cost_excess" in module.latest:  # the trials that it lags may be over their limits
            return
        # Trials are matched by the evaluation's number, as their rollouts may differ in size.
        evaluation = module.env_steps // module.eval_config.every_steps
        self._trial.report(module.latest["eval/return_mean"], evaluation)
        if (
            _WARMUP_FRACTION <= module.env_steps / module.total_steps < 1
            and self._trial.should_prune()
        ):
            self.pruned = True
            if isinstance(trainer.logger, RunLogger):
                trainer.logger.set_tag(record.PRUNED_TAG, str(module.env_steps))
            signal.raise_signal(signal.SIGTERM)  # the one request that every rank will follow
