"""`fit`: from a config, or a checkpoint, to a trained and recorded agent."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint, Timer

from lightning_rl.config import Config, read_config
from lightning_rl.config.reading import Source
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.ranks import Ranks
from lightning_rl.data.checkpoint import SECTION
from lightning_rl.errors import InputError, SettingError
from lightning_rl.experiment.saved import SavedRun, open_saved
from lightning_rl.schema.convert import field_values
from lightning_rl.tracking import RunLogger
from lightning_rl.tracking.record import public
from lightning_rl.training.checkpointing import BEST, LAST, AtomicCheckpointIO, Checkpointer
from lightning_rl.training.launcher import OwnLaunch, leave_process_group, other_ranks
from lightning_rl.training.signals import StopSignals
from lightning_rl.training.trainer import frozen_heap, make_trainer, quiet_lightning, torch_threads


@dataclass(frozen=True)
class FitResult:
    """The fields of `fit --json`. Only global rank 0 has the run's id and checkpoints."""

    run_id: str | None
    env_steps: int
    train_seconds: float
    eval_return_mean: float | None  # of the latest evaluation
    best_checkpoint: str | None
    last_checkpoint: str | None
    fast_path: str = ""  # the back end that ran the updates, or why none did


class Interrupted(SystemExit):
    """A signal stopped the run after saving it. Uncaught, this exits with status 130 or 143."""

    def __init__(self, signal_number: int, result: FitResult) -> None:
        super().__init__(128 + signal_number)
        self.result = result


def fit(
    config: Source | Sequence[Source] | None = None,
    overrides: Sequence[str] = (),
    *,
    resume: str | Path | None = None,
    callbacks: Sequence[pl.Callback] = (),
) -> FitResult:
    """Train from presets, files or mappings, or `resume` a checkpoint or an MLflow run.

    `callbacks` run in this process only; those under `trainer.callbacks` run on every rank.
    """
    return run(*prepare(config, overrides, resume), callbacks=callbacks)


def prepare(
    config: Source | Sequence[Source] | None, overrides: Sequence[str], resume: str | Path | None
) -> tuple[Config, SavedRun | None]:
    """The checked config, and the run that it continues if any."""
    sources = [config] if isinstance(config, str | Path | Mapping) else list(config or [])
    if resume is None:
        return read_config(sources, overrides).resolve(), None
    saved = open_saved(resume, overrides, prefer="last")
    if "optimizer_states" not in saved.checkpoint:
        raise InputError(f"{saved.path} holds only a policy, and no run to resume")
    resumed = read_config(sources, overrides, base=saved.config).resolve()
    if resumed.stored["seed"] != (seed := saved.config["seed"]) != resumed.seed:
        problem = f"a resumed run goes on with the random streams of seed {seed}"
        raise resumed.blame(SettingError("seed", f"{problem}; start a new run for another seed"))
    return resumed, saved


def build_algorithm(config: Config) -> Algorithm:
    return config.algorithm_class(
        config.env,
        config.total_steps,
        seed=config.seed,
        network=config.network,
        eval=config.eval,
        log_every_steps=config.tracking.log_every_steps,
        fast_path=config.fast_path,
        **field_values(config.algorithm),
    )


def run(
    config: Config, saved: SavedRun | None = None, callbacks: Sequence[pl.Callback] = ()
) -> FitResult:
    """Train as this process's rank, starting the machine's other ranks if nothing else has."""
    try:
        with quiet_lightning(), StopSignals() as signals:
            return _run(config, saved, list(callbacks), signals)
    except SettingError as error:
        raise config.blame(error) from None


def _run(
    config: Config, saved: SavedRun | None, callbacks: list[pl.Callback], signals: StopSignals
) -> FitResult:
    algorithm = build_algorithm(config)
    if saved:
        _check_same_networks(algorithm, saved)
    logger = RunLogger(config.tracking, _run_name(algorithm))
    checkpointer = Checkpointer(config.checkpoint, public(config.stored), logger, signals)
    io = AtomicCheckpointIO(saved.checkpoint if saved else None)
    trainer = make_trainer(config.trainer, algorithm, logger, [*callbacks, checkpointer], [io])
    algorithm.check(Ranks(0, trainer.world_size))
    cluster = getattr(trainer.strategy, "cluster_environment", None)
    if isinstance(cluster, OwnLaunch) and trainer.world_size > 1:
        _check_callbacks_run_alone(callbacks)
        _check_importable(config.stored)
    resumed_from = saved.path if saved else None
    first_step = saved.checkpoint[SECTION]["env_steps"] if saved else 0

    status: Literal["FINISHED", "FAILED", "KILLED"] = "FAILED"
    with ExitStack() as stack:
        stack.callback(lambda: logger.finish(status))
        if trainer.is_global_zero:
            folder = config.checkpoint.prepare_dir(resumed_from)
            logger.start(config.stored, saved.checkpoint[SECTION].get("run", {}) if saved else None)
            checkpointer.use(folder or logger.checkpoint_dir, resumed_from)
        if saved:
            saved.checkpoint = {}  # or its replay buffer would stay in memory twice
        if isinstance(cluster, OwnLaunch) and trainer.local_rank == 0:
            job = {"config": config.stored, "resume": resumed_from and str(resumed_from)}
            others = trainer.num_devices - 1
            worker = f"{__package__}.rank"
            stack.enter_context(
                other_ranks(others, cluster, worker, job, lambda: logger.finish("FAILED"))
            )
        stack.enter_context(torch_threads(config.threads, algorithm, trainer.num_devices))
        stack.enter_context(frozen_heap())
        stack.callback(algorithm.teardown, "fit")  # which Lightning skips after an exception
        if cluster is not None:
            stack.callback(leave_process_group)
        try:
            trainer.fit(algorithm, ckpt_path=resumed_from, weights_only=True)
        except SystemExit:
            if signals.received is None:
                raise
            status = "KILLED"  # Lightning turned an insistent Ctrl-C into exit status 1
            raise KeyboardInterrupt from None
        status = "KILLED" if algorithm.interrupted else "FINISHED"
    if algorithm.env_steps == first_step and not algorithm.finished:
        logging.getLogger(__name__).warning(
            "nothing was trained: a callback stopped the run at once, as trainer.max_time does "
            "when the time before a resume has used it up"
        )

    def written(name: str) -> str | None:
        path = checkpointer.folder / name
        return str(path) if trainer.is_global_zero and path.exists() else None

    last = written(LAST) or (str(resumed_from) if resumed_from and trainer.is_global_zero else None)
    result = FitResult(
        run_id=logger.run_id,
        env_steps=algorithm.env_steps,
        train_seconds=algorithm.train_seconds,
        eval_return_mean=algorithm.latest.get("eval/return_mean"),
        best_checkpoint=written(BEST),
        last_checkpoint=last,
        fast_path=algorithm.captures.describe(),
    )
    if algorithm.interrupted and signals.received:
        raise Interrupted(signals.received, result)
    return result


def _run_name(algorithm: Algorithm) -> str:
    env = algorithm.env.name.rpartition("/")[2]
    return f"{type(algorithm).__name__.lower()}-{env}-seed{algorithm.seed}"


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


def _check_same_networks(algorithm: Algorithm, saved: SavedRun) -> None:
    shapes = {name: tensor.shape for name, tensor in algorithm.state_dict().items()}
    stored = {name: tensor.shape for name, tensor in saved.checkpoint["state_dict"].items()}
    if changed := sorted({name for name, _ in shapes.items() ^ stored.items()}):
        raise InputError(
            f"these overrides change the networks in {saved.path} (first at {changed[0]}); "
            "start a new run instead"
        )
    optimizers, states = algorithm.new_optimizers()[0], saved.checkpoint["optimizer_states"]
    algorithm.upgrade_checkpoint(saved.checkpoint)
    keys = [optimizer.defaults.keys() for optimizer in optimizers]
    groups = [state["param_groups"][0].keys() for state in states]
    if len(keys) != len(groups) or any(a - b for a, b in zip(keys, groups, strict=True)):
        raise InputError("the optimisers cannot be changed on resume; start a new run instead")
    sizes = [len(group["params"]) for optimizer in optimizers for group in optimizer.param_groups]
    if sizes != [len(group["params"]) for state in states for group in state["param_groups"]]:
        raise InputError("these overrides change what is learned; start a new run instead")
