"""`fit`: from a config, or a checkpoint, to a trained and recorded agent."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from lightning_rl import trust
from lightning_rl.config import Config, Source, read_config
from lightning_rl.config.merging import transform
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.data.memory import parameters_must_fit
from lightning_rl.envs.placement import placed
from lightning_rl.errors import RunError, SettingError
from lightning_rl.experiment.attempt import Attempt
from lightning_rl.experiment.resuming import check_holds_a_run
from lightning_rl.experiment.saved import SavedRun, open_saved
from lightning_rl.schema.convert import field_values
from lightning_rl.schema.masking import MASK, is_masked, mask
from lightning_rl.schema.objects import lost_arguments
from lightning_rl.tracking.lineage import BEST, LAST
from lightning_rl.tracking.uri import without_credentials
from lightning_rl.training.cluster import restored_environment
from lightning_rl.training.devices import choose_accelerator, training_placement
from lightning_rl.training.diagnosis import Finding
from lightning_rl.training.heap import frozen_heap
from lightning_rl.training.peers import report_failure_to_peers
from lightning_rl.training.signals import StopSignals, StopTimeout
from lightning_rl.training.threads import only_fit
from lightning_rl.training.trainer import quiet_lightning

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitResult:
    """The fields of `fit --json`. Only global rank 0 has the run's id and checkpoints.

    Attributes:
        run_id: The MLflow run, or None with tracking off.
        env_steps: The steps taken, over all envs, ranks and resumes.
        train_seconds: The time that they took, without evaluation.
        eval_return_mean: The mean return of the latest evaluation, or None if there was none.
        best_checkpoint: The path of `best.ckpt`, or None if nothing was evaluated.
        last_checkpoint: The path of `last.ckpt`, from which the run resumes.
        fast_path: The back end that ran the updates, or why none did.
        eval_cost_excess: That evaluation's mean cost minus `algorithm.cost_limit`, if it is set.
        findings: Why the run may not have learned. It is empty for a healthy run.
    """

    run_id: str | None
    env_steps: int
    train_seconds: float
    eval_return_mean: float | None
    best_checkpoint: str | None
    last_checkpoint: str | None
    fast_path: str = ""
    eval_cost_excess: float | None = None
    findings: list[Finding] = field(default_factory=list, hash=False)


class Interrupted(SystemExit):
    """A signal came, and the run is saved. Uncaught, this exits with 128 plus its number.

    Attributes:
        result: The `FitResult` so far, whose `last_checkpoint` resumes the run.
        is_finished: Whether the run had reached `total_steps` all the same.
    """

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
    allow_imports: trust.AllowImports = False,
) -> FitResult:
    """Train an agent, record the run and save its checkpoints.

    Args:
        config: A preset's name, a file or a mapping, or a list of them in which the later win.
        overrides: `key=value` texts, as on the command line. They win over `config`.
        resume: A checkpoint, its folder or an MLflow run id, to continue that run.
        callbacks: Lightning callbacks for this process only. Those under `trainer.callbacks` run
            on every rank.
        allow_imports: The modules, files or folders that a checkpoint or dataset from elsewhere
            may import code from, or True for any.

    Returns:
        The run's id, its last score, the paths of its checkpoints, and any findings, which are also
        logged as warnings.

    Raises:
        InputError: The config or the env cannot be trained on. Nothing has been written.
        RunError: Training failed, as on a loss that is not finite.
        Interrupted: A signal stopped the run, which has been saved.
    """
    with prepared(config, overrides, resume, allow_imports) as (resolved, saved):
        result = run(resolved, saved, callbacks)
    for finding in result.findings if result.last_checkpoint else ():  # on rank 0
        log.warning("%s", finding)
    return result


@contextmanager
def prepared(
    config: Source | Sequence[Source] | None,
    overrides: Sequence[str],
    resume: str | Path | None,
    allow_imports: trust.AllowImports,
) -> Iterator[tuple[Config, SavedRun | None]]:
    """The checked config, and the run that it continues if any, to `run` within the block."""
    sources = [config] if isinstance(config, str | Path | Mapping) else list(config or [])
    with only_fit(), ExitStack() as stack:
        with report_failure_to_peers():
            if resume is None:
                saved, given = None, read_config(sources, overrides)
            else:
                saved = open_saved(resume, overrides, prefer="last", lazily=True)
                check_holds_a_run(saved)
                given = read_config(sources, overrides, base=_resumable(saved.config))
            stack.enter_context(trust.allowing(allow_imports, given.layers.given_texts))
            if saved:
                stack.enter_context(saved.trusted())
            resolved = _storable(given.resolve())
            if saved:
                _check_same_start(resolved, saved)
        yield resolved, saved


def _resumable(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored config without the masked values that a resumed run can do without.

    The store has the run's name and tags already, and MLflow reads credentials from its variables.
    """
    if "tracking" not in stored:
        return stored
    tracking = dict(stored["tracking"])
    if is_masked(tracking["tags"]):
        tracking["tags"] = {key: x for key, x in tracking["tags"].items() if not is_masked(x)}
    return stored | {"tracking": transform(tracking, _without_masks)}


def _without_masks(value: object, _: object) -> object:
    return without_credentials(value) if isinstance(value, str) and MASK in value else value


def _check_same_start(resumed: Config, saved: SavedRun) -> None:
    seed = saved.config["seed"]
    if seed not in (resumed.stored["seed"], resumed.seed):
        problem = f"a resumed run goes on with the random streams of seed {seed}"
        raise resumed.with_source(
            SettingError("seed", f"{problem}; start a new run for another seed")
        )
    if mask(resumed.stored["init_from"]) != saved.config["init_from"]:
        problem = "init_from starts a new run, so it cannot be given to a resumed one"
        raise resumed.with_source(SettingError("init_from", problem))


def _storable(config: Config) -> Config:
    for key, kind in lost_arguments({name: config.stored[name] for name in ("env", "eval")}):
        problem = (
            f"{key} holds a {kind}, which cannot be made again from a checkpoint; give plain data, "
            "an array, or a function defined at the top of a module, or have a function given as "
            "env.id supply it"
        )
        raise config.with_source(SettingError(key, problem))
    return config


def on_chosen_accelerator(config: Config, has_gpu: bool, saved: SavedRun | None = None) -> Config:
    """`config`, with `trainer.accelerator: auto` decided as far as it can be with no env built."""
    envs = config.env, config.eval.env_config(config.env)
    chosen = choose_accelerator(config.trainer, envs, has_gpu, saved.device if saved else None)
    return replace(config, trainer=config.trainer | {"accelerator": chosen})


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


@frozen_heap()
def run(
    config: Config, saved: SavedRun | None = None, callbacks: Sequence[pl.Callback] = ()
) -> FitResult:
    """Train as this process's rank, starting the machine's other ranks if nothing else has."""
    with quiet_lightning(), StopSignals(config.checkpoint.stop_seconds) as signals:
        try:
            with report_failure_to_peers():
                config = on_chosen_accelerator(config, torch.cuda.is_available(), saved)
                placement = training_placement(config.trainer)
            with placed(placement):
                with report_failure_to_peers():
                    algorithm = build_algorithm(config)
                with restored_environment():
                    with report_failure_to_peers():
                        attempt = Attempt(config, algorithm, list(callbacks), signals)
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
        findings=attempt.findings,
        fast_path=algorithm.captures.describe(),
        eval_cost_excess=algorithm.latest.get("eval/cost_excess"),
    )
    if signals.received:
        raise Interrupted(signals.received, result, is_finished=not algorithm.steps.interrupted)
    return result
