"""Checking an algorithm, starting its parts, and closing them."""

import logging
from collections.abc import Iterator
from typing import Any, Protocol

import pytorch_lightning as pl

from lightning_rl.core.capture import Captures
from lightning_rl.core.evaluation import EvalConfig
from lightning_rl.core.hooks import AlgorithmCallback
from lightning_rl.core.local_state import LocalState
from lightning_rl.core.optimization import Optimization, check_trainer
from lightning_rl.core.pending import PendingRows
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.run_state import RunState
from lightning_rl.core.steps import StepCounter
from lightning_rl.core.training_envs import TrainingEnvs
from lightning_rl.data.checkpoint import SECTION
from lightning_rl.data.memory import ranks_on_this_machine
from lightning_rl.errors import InputError
from lightning_rl.nn.policy import Policy

logger = logging.getLogger(__name__)


class Started(Protocol):
    """What starting and stopping need from an `Algorithm`."""

    seed: int
    fast_path: bool
    eval_config: EvalConfig
    steps: StepCounter
    ranks: Ranks
    local: LocalState
    captures: Captures
    optimization: Optimization
    run_state: RunState
    training_envs: TrainingEnvs
    _pending: PendingRows

    @property
    def policy(self) -> Policy: ...
    @property
    def _compiles(self) -> bool: ...
    def check_resources(self, ranks: Ranks) -> None: ...
    def start(self) -> None: ...
    def config_warnings(self) -> Iterator[str]: ...
    def _set_ranks(self, ranks: Ranks) -> None: ...
    def _make_optimization(self) -> None: ...


class Lifecycle(AlgorithmCallback):
    """Checks an algorithm, starts its parts, and closes them, at the right hooks of a Trainer."""

    def __init__(self, algorithm: Started) -> None:
        self._algorithm = algorithm

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        check_trainer(trainer, module)
        algorithm, device = self._algorithm, trainer.strategy.root_device
        algorithm._set_ranks(Ranks(trainer.global_rank, trainer.world_size, device))
        if stage == "fit":
            with ranks_on_this_machine(trainer.num_devices):
                algorithm.check_resources(algorithm.ranks)
        elif not algorithm.eval_config.episodes:
            raise InputError("eval.episodes is 0, which leaves no episodes to play")

    def on_fit_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Lightning has made the optimisers, and has not restored them yet."""
        algorithm = self._algorithm
        algorithm._make_optimization()
        untrained = algorithm.optimization.untrained(algorithm.policy)
        if untrained and trainer.is_global_zero:
            message = "%s is in no optimiser of configure_optimizers; add it, or freeze it"
            logger.warning(message, untrained[0])

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        algorithm, is_quiet = self._algorithm, not trainer.is_global_zero
        algorithm.captures = Captures(algorithm.fast_path, algorithm._compiles, is_quiet)
        algorithm.training_envs.clear()
        algorithm.training_envs.follow_schedule(algorithm.steps.env_steps)
        resumed = algorithm.run_state.resumed
        start_training(algorithm, algorithm.seed, resumed and resumed[SECTION])
        algorithm.run_state.resumed = None
        if trainer.is_global_zero:
            for warning in algorithm.config_warnings():
                logger.warning("%s", warning)

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: pl.LightningModule, *_: object
    ) -> None:
        self._algorithm.optimization.learning_rates.after_rollout()

    def teardown(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        super().teardown(trainer, module, stage)
        stop_training(self._algorithm)


def start_training(algorithm: Started, seed: int, resumed: dict[str, Any] | None) -> None:
    """Call `algorithm.start`, and then restore its parts from the `resumed` state, if any."""
    algorithm.policy.prepare_for_training()
    algorithm.optimization.learning_rates.start(is_resumed=bool(resumed))
    saved = resumed["local"] if resumed else None
    algorithm.local = LocalState(seed, algorithm.ranks, algorithm.steps.env_steps, saved)
    algorithm._pending = algorithm.local.keep("pending", PendingRows())
    algorithm.start()
    algorithm.local.restore()


def stop_training(algorithm: Started) -> None:
    """Close the envs and free what the fast path holds."""
    algorithm.training_envs.close()
    algorithm.captures.release()
