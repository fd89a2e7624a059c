"""One process's part in one attempt at a run: check, open the run, train, and close it."""

import itertools
import logging
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import pytorch_lightning as pl
import yaml
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint, Timer

from lightning_rl import trust
from lightning_rl.config import Config
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.lifecycle import stop_training
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.training_envs import OtherRankFailed
from lightning_rl.data.checkpoint import SECTION, in_memory
from lightning_rl.data.memory import ranks_on_this_machine
from lightning_rl.envs.vectorize import check_new_run
from lightning_rl.errors import InputError
from lightning_rl.experiment import resuming
from lightning_rl.experiment.fine_tuning import initialize
from lightning_rl.experiment.naming import default_run_name, recorded_tracking
from lightning_rl.experiment.saved import SavedRun
from lightning_rl.schema.flat import flatten, redacted
from lightning_rl.tracking import RunLogger
from lightning_rl.tracking.lineage import LAST, RunIdentity
from lightning_rl.tracking.record import check_is_text
from lightning_rl.training import slurm
from lightning_rl.training.best import Scores
from lightning_rl.training.checkpointing import AtomicCheckpointIO, Checkpointer, best_scores
from lightning_rl.training.cluster import SelfLaunchedEnvironment
from lightning_rl.training.ddp import RolloutDDP, reporting_lost_ranks, temporary_process_group
from lightning_rl.training.diagnosis import Finding, diagnose
from lightning_rl.training.launcher import other_ranks
from lightning_rl.training.loggers import EpisodeTable
from lightning_rl.training.peers import Peers
from lightning_rl.training.run_folder import Origin, own_folder
from lightning_rl.training.signals import StopSignals, StopTimeout
from lightning_rl.training.trainer import make_trainer, torch_threads

log = logging.getLogger(__name__)

# Ranks that differ in these would wait for each other for ever, or average unlike gradients.
_SAME_ON_ALL_RANKS = ("total_steps", "algorithm", "network", "eval")


class Attempt:
    def __init__(
        self,
        config: Config,
        algorithm: Algorithm,
        callbacks: list[pl.Callback],
        signals: StopSignals,
    ) -> None:
        self._config, self._algorithm, self._signals = config, algorithm, signals
        self._callbacks = callbacks
        self.findings: list[Finding] = []
        self.logger = RunLogger(recorded_tracking(config), default_run_name(config))
        algorithm.run_state.stored_config = config.stored
        self._checkpointer = Checkpointer(config.checkpoint, self.logger, signals)
        self._io = AtomicCheckpointIO()
        callbacks = [*callbacks, self._checkpointer.agreement, self._checkpointer]
        self._trainer = make_trainer(config.trainer, algorithm, self.logger, callbacks, [self._io])
        self._cluster = (
            getattr(self._trainer.strategy, "cluster_environment", None)
            or SelfLaunchedEnvironment()
        )
        self._status: Literal["FINISHED", "FAILED", "KILLED"] = "FAILED"
        self._requeue_record: slurm.RequeueRecord | None = None
        self._origin: Origin | None = None
        self._resumed_from: Path | None = None
        self._best: Scores | None = None

    def written(self, name: str) -> str | None:
        """The path of the run's `last.ckpt` or `best.ckpt`, on rank 0."""
        path: Path | None = self._checkpointer.folder / name
        if path and not path.exists():
            path = self._resumed_from if name == LAST else None
        return str(path) if path and self._trainer.is_global_zero else None

    def run(self, saved: SavedRun | None) -> None:
        trainer, signals = self._trainer, self._signals
        timeout = self._config.trainer.get("timeout_seconds")
        peers = Peers.of(self._cluster, trainer.num_nodes, timeout)
        with ranks_on_this_machine(trainer.num_devices), ExitStack() as opened:
            with peers.synchronized() as facts:
                self._check()
                facts["checkpoint"] = self._load(saved)
                facts |= _settings(self._config.stored)
            with peers.synchronized():
                if trainer.is_global_zero:
                    self._open(opened)
            store, store_name = None, ""
            if isinstance(trainer.strategy, RolloutDDP):
                store, store_name = peers.fresh_store()
                trainer.strategy.store = store
            with self.logger.activated(store), reporting_lost_ranks():
                self._train(store_name)
            # A launcher may end every rank once one has exited, so they wait for rank 0 here.
            with peers.synchronized():
                opened.close()
                if signals.received in slurm.requeue_signals() and trainer.is_global_zero:
                    slurm.requeue()

    @property
    def _is_own_launch(self) -> bool:
        return isinstance(self._cluster, SelfLaunchedEnvironment)

    def _check(self) -> None:
        self._algorithm.check_resources(Ranks(0, self._trainer.world_size))
        if self._config.tracking.enabled:
            check_is_text(self._config.stored)
        if self._is_own_launch and self._trainer.world_size > 1:
            _check_callbacks_run_alone(self._callbacks)
            _check_importable(self._config.stored)

    def _load(self, saved: SavedRun | None) -> str:
        """Load the checkpoint to go on from. Returns a description for the ranks to compare."""
        config, given = self._config, saved
        self._origin = resuming.origin_of(saved) if saved else None
        if not (self._is_own_launch and self._trainer.local_rank):  # else rank 0 names the file
            self._requeue_record = slurm.RequeueRecord.of_this_job(
                config.stored, saved.reference if saved else ""
            )
        if self._requeue_record:
            saved, self._origin = resuming.after_requeue(
                self._requeue_record, config, saved, self._origin
            )
        self._resumed_from = self._origin.path if self._origin else None
        description = resuming.describe(saved)
        if saved:
            resuming.check_can_resume(self._algorithm, saved)
            checkpoint = self._io.resumed = in_memory(saved.checkpoint, self._trainer.global_rank)
            resuming.warn_of_initial_values(self._algorithm, config, checkpoint, is_resumed=True)
            self._best = best_scores(checkpoint)
            if resuming.task_has_changed(config, saved):
                self._best = None
                resuming.forget_evaluations(checkpoint[SECTION], config.total_steps)
        else:
            check_new_run(self._algorithm.interface)
            initialize(self._algorithm, config)
        self._algorithm.is_pretrained = config.init_from is not None
        if given:
            given.checkpoint = {}  # or its file would stay mapped
        return description

    def _open(self, opened: ExitStack) -> None:
        config, logger = self._config, self.logger
        # The folder stays locked until its checkpoints have been delivered.
        locks = opened.enter_context(ExitStack())
        opened.callback(lambda: logger.finish(self._status))
        self._signals.on_forced_exit = lambda: logger.finish("KILLED")
        owning = own_folder(config.checkpoint.dir, logger, config.stored, self._origin)
        folder = locks.enter_context(owning)
        if self._requeue_record:
            self._requeue_record.write(RunIdentity.read(logger.identity()), folder)
            logger.set_tag("slurm.job_id", slurm.job_id())
        self._resumed_from = self._checkpointer.use(folder, self._resumed_from, self._best)
        if config.tracking.episodes_csv:
            table = EpisodeTable(folder, self._first_step, logger)
            opened.callback(table.close)
            self._algorithm.episode_listeners.append(table.add)

    @property
    def _first_step(self) -> int:
        return self._io.resumed[SECTION]["env_steps"] if self._io.resumed else 0

    def _train(self, store_name: str) -> None:
        config, trainer, algorithm = self._config, self._trainer, self._algorithm
        first_step = self._first_step
        with ExitStack() as stack:
            if self._is_own_launch and trainer.local_rank == 0:
                resume = self._resumed_from and str(self._resumed_from)
                stored = yaml.safe_dump(config.stored, sort_keys=False)  # JSON has only text keys
                job = {"config": stored, "resume": resume, "permissions": trust.permissions()}
                ranks = other_ranks(
                    trainer.num_devices - 1,
                    self._cluster,
                    store_name,
                    f"{__package__}.rank",
                    job,
                    lambda: self.logger.finish("FAILED"),
                )
                self._signals.forward_signal = stack.enter_context(ranks)
            stack.enter_context(torch_threads(config.threads, algorithm, trainer.num_devices))
            stack.callback(setattr, self._signals, "is_in_env", lambda: False)
            stack.callback(stop_training, algorithm)  # Lightning skips that after an exception
            stack.callback(_detach, self._callbacks)
            stack.enter_context(temporary_process_group())
            try:
                trainer.fit(algorithm, ckpt_path=self._resumed_from, weights_only=True)
            except StopTimeout:
                algorithm.steps.interrupted = True
            except OtherRankFailed:
                if not algorithm.steps.interrupted:
                    raise
            except SystemExit as error:
                if not isinstance(error.__context__, KeyboardInterrupt):
                    raise
                self._status = "KILLED"  # Lightning turned an insistent Ctrl-C into exit status 1
                raise KeyboardInterrupt from None
            self._status = "KILLED" if algorithm.steps.interrupted else "FINISHED"
        if not algorithm.steps.interrupted:
            self.findings = diagnose(algorithm)
            self.logger.set_tag("findings", "\n".join(map(str, self.findings)) or "none")
        if algorithm.env_steps == first_step and not algorithm.steps.interrupted:
            cause = (
                f"the run had taken {first_step:,} steps already; raise total_steps to go on"
                if algorithm.steps.finished
                else "a callback stopped the run at once, as trainer.max_time does when the time "
                "before a resume has used it up"
            )
            if trainer.is_global_zero:
                log.warning("nothing was trained: %s", cause)


def _settings(stored: dict[str, Any]) -> dict[str, str]:
    settings = flatten(redacted({key: stored[key] for key in _SAME_ON_ALL_RANKS}))
    # Each rank has its own addresses for objects, and may have its own paths for files.
    return {k: v for k, v in settings.items() if " at 0x" not in v and "class_path" not in k}


def _detach(callbacks: Sequence[pl.Callback]) -> None:
    """Remove the module's methods that Lightning sets on callbacks, which would keep it alive."""
    for callback, name in itertools.product(callbacks, ("log", "log_dict")):
        vars(callback).pop(name, None)


def _check_callbacks_run_alone(callbacks: Sequence[pl.Callback]) -> None:
    for callback in callbacks:
        if isinstance(callback, EarlyStopping | ModelCheckpoint | Timer):
            raise InputError(
                f"{type(callback).__name__} waits for every rank, and `callbacks` run in this "
                "process only; name it under trainer.callbacks instead"
            )


def _check_importable(value: Any, key: str = "") -> None:
    """Refuse a stored config that names code which only this process has."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_importable(item, f"{key}.{name}" if key else str(name))
    elif key.endswith(("env.id", ".class_path")) and re.search("^__main__:|<", str(value)):
        raise InputError(
            f"the other ranks cannot import {key} '{value}'; define it at the top level of a "
            "module, or name it as path/to/file.py:Name"
        )
