"""`fit`: from a config, or a checkpoint, to a trained and recorded agent."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytorch_lightning as pl

from lightning_rl.config import Config, Source, read_config
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.data.memory import parameters_must_fit
from lightning_rl.errors import RunError, SettingError
from lightning_rl.experiment.attempt import Attempt
from lightning_rl.experiment.resuming import check_holds_a_run
from lightning_rl.experiment.saved import SavedRun, open_saved
from lightning_rl.schema.convert import field_values
from lightning_rl.schema.objects import lost_arguments
from lightning_rl.tracking.lineage import BEST, LAST
from lightning_rl.training.cluster import restored_environment
from lightning_rl.training.peers import report_failure_to_peers
from lightning_rl.training.signals import StopSignals, StopTimeout
from lightning_rl.training.trainer import quiet_lightning

log = logging.getLogger(__name__)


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
    """A signal came, and the run is saved. Uncaught, this exits with 128 plus its number."""

    def __init__(self, signal_number: int, result: FitResult, is_finished: bool = False) -> None:
        super().__init__(128 + signal_number)
        self.result = result
        self.is_finished = is_finished  # the signal came in the last rollout, or after it


def fit(
    config: Source | Sequence[Source] | None = None,
    overrides: Sequence[str] = (),
    *,
    resume: str | Path | None = None,
    callbacks: Sequence[pl.Callback] = (),
) -> FitResult:
    """Train an agent, record the run and save its checkpoints.

    Args:
        config: A preset's name, a file or a mapping, or a list of them in which the later win.
        overrides: `key=value` texts, as on the command line. They win over `config`.
        resume: A checkpoint, its folder or an MLflow run id, to continue that run.
        callbacks: Lightning callbacks for this process only. Those under `trainer.callbacks` run
            on every rank.

    Returns:
        The run's id, its last score and the paths of its checkpoints.

    Raises:
        InputError: The config or the env cannot be trained on. Nothing has been written.
        RunError: Training failed, as on a loss that is not finite.
        Interrupted: A signal stopped the run, which has been saved.
    """
    return run(*prepare(config, overrides, resume), callbacks=callbacks)


@report_failure_to_peers()
def prepare(
    config: Source | Sequence[Source] | None, overrides: Sequence[str], resume: str | Path | None
) -> tuple[Config, SavedRun | None]:
    """The checked config, and the run that it continues if any."""
    sources = [config] if isinstance(config, str | Path | Mapping) else list(config or [])
    if resume is None:
        return _storable(read_config(sources, overrides).resolve()), None
    saved = open_saved(resume, overrides, prefer="last", lazily=True)
    check_holds_a_run(saved)
    resumed = read_config(sources, overrides, base=saved.config).resolve()
    seed = saved.config["seed"]
    if seed not in (resumed.stored["seed"], resumed.seed):
        problem = f"a resumed run goes on with the random streams of seed {seed}"
        raise resumed.with_source(
            SettingError("seed", f"{problem}; start a new run for another seed")
        )
    if resumed.stored["init_from"] != saved.config["init_from"]:
        problem = "init_from starts a new run, so it cannot be given to a resumed one"
        raise resumed.with_source(SettingError("init_from", problem))
    return _storable(resumed), saved


def _storable(config: Config) -> Config:
    for key, kind in lost_arguments({name: config.stored[name] for name in ("env", "eval")}):
        problem = (
            f"{key} holds a {kind}, which cannot be made again from a checkpoint; give plain data, "
            "an array, or a function defined at the top of a module, or have a function given as "
            "env.id supply it"
        )
        raise config.with_source(SettingError(key, problem))
    return config


@parameters_must_fit("network.hidden")
def build_algorithm(config: Config) -> Algorithm:
    return config.algorithm_class.from_arguments(
        config.env,
        config.total_steps,
        seed=config.seed,
        network=config.network,
        eval=config.eval,
        log_every_steps=config.tracking.log_every_steps,
        fast_path=config.fast_path,
        dataset=config.dataset,
        **field_values(config.algorithm),
    )


def run(
    config: Config, saved: SavedRun | None = None, callbacks: Sequence[pl.Callback] = ()
) -> FitResult:
    """Train as this process's rank, starting the machine's other ranks if nothing else has."""
    with quiet_lightning(), StopSignals(config.checkpoint.stop_seconds) as signals:
        try:
            with report_failure_to_peers():
                algorithm = build_algorithm(config)
            with restored_environment():
                with report_failure_to_peers():
                    was_on_gpu = saved is not None and saved.device == "cuda"
                    attempt = Attempt(config, algorithm, list(callbacks), signals, was_on_gpu)
                attempt.run(saved)
        except SettingError as error:
            raise config.with_source(error) from None
        except StopTimeout:
            log.warning("stopped before training had begun")
            nothing = FitResult(None, 0, 0.0, None, None, None)
            raise Interrupted(signals.received or 0, nothing) from None
        except SystemExit as error:
            raise RunError.for_exit(error) from error
    result = FitResult(
        run_id=attempt.logger.run_id,
        env_steps=algorithm.env_steps,
        train_seconds=algorithm.train_seconds,
        eval_return_mean=algorithm.latest.get("eval/return_mean"),
        best_checkpoint=attempt.written(BEST),
        last_checkpoint=attempt.written(LAST),
        fast_path=algorithm.captures.describe(),
    )
    if signals.received:
        raise Interrupted(signals.received, result, is_finished=not algorithm.steps.interrupted)
    return result
