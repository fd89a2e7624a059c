"""Let Optuna choose the points. One trial is one choice of values, on every seed."""

import functools
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import Trial, TrialState

from lightning_rl.errors import InputError, RunError
from lightning_rl.experiment.sweeping.axes import SearchRange
from lightning_rl.experiment.sweeping.points import Outcome, Point, PrunerFactory
from lightning_rl.experiment.sweeping.runner import Listener, Runner
from lightning_rl.schema.masking import mask

if TYPE_CHECKING:
    from lightning_rl.experiment.sweeping.pruning import Pruner

_RANDOM_TRIALS = 5  # before the sampler follows the results, and before any trial is pruned
_COST = "eval_cost_excess"


class Study:
    """Optuna's record of a search, in a file that the workers share."""

    def __init__(self, journal: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._storage = JournalStorage(JournalFileBackend(str(journal)))
        self.optuna = optuna.create_study(
            storage=self._storage,
            study_name="search",
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=_RANDOM_TRIALS),
            load_if_exists=True,
        )

    def trial(self, number: int) -> Trial:
        study = self._storage.get_study_id_from_name("search")
        trial = self._storage.get_trial_id_from_study_id_trial_number(study, number)
        return Trial(self.optuna, trial)


def _pruner(journal: Path, number: int) -> "Pruner":
    from lightning_rl.experiment.sweeping.pruning import Pruner

    return Pruner(Study(journal).trial(number))


class Search:
    """Submits trials to a `Runner`. Only a trial's first seed can be pruned, so it runs first."""

    def __init__(
        self,
        journal: Path,
        space: Mapping[str, SearchRange | list[str]],
        points_of: Callable[[dict[str, str]], list[Point]],
        runner: Runner,
        *,
        trials: int,
        seeds: int,
        prune: bool,
    ) -> None:
        self._journal, self._study = journal, Study(journal)
        self._space, self._points_of = space, points_of
        self._runner, self._progress = runner, runner.progress
        self._trials, self._seeds, self._prune = trials, seeds, prune
        earlier = self._study.optuna.trials
        self._count = len(earlier)
        self._unfinished = [trial.number for trial in earlier if not trial.state.is_finished()]
        ended = self._count - len(self._unfinished)
        if ended:
            self._progress.print(f"{ended} trial(s) ended earlier")
            self._progress.drop(min(ended, trials) * seeds)

    def submit_more(self) -> bool:
        """Resume an interrupted trial, or else begin one. Return False if none is left."""
        if self._unfinished:
            number = self._unfinished.pop(0)
        elif self._count < self._trials:
            number, self._count = self._study.optuna.ask().number, self._count + 1
        else:
            return False
        # Seeded by the trial, so that a search started again does not repeat its first draws.
        self._study.optuna.sampler = optuna.samplers.TPESampler(
            seed=number, n_startup_trials=_RANDOM_TRIALS, constant_liar=True
        )
        trial = self._study.trial(number)
        choices = {key: _suggest(trial, key, axis) for key, axis in self._space.items()}
        try:
            first, *rest = self._points_of(choices)
        except (InputError, RunError) as error:
            self._progress.print(f"trial {number} cannot run: {error}")
            self._progress.drop(self._seeds)
            self._study.optuna.tell(number, state=TrialState.FAIL)
            return True
        pruner = functools.partial(_pruner, self._journal, number) if self._prune else None
        self._submit(first, functools.partial(self._after_first, number, rest), pruner)
        return True

    def _submit(
        self, point: Point, listener: Listener, pruner: PrunerFactory | None = None
    ) -> None:
        if point.key in self._runner.points:  # the sampler has chosen these values before
            self._progress.drop(1)
        self._runner.submit(point, listener, pruner)

    def _after_first(self, number: int, rest: list[Point], first: Outcome) -> None:
        outcomes = [first]

        def after_another(outcome: Outcome) -> None:
            outcomes.append(outcome)
            if len(outcomes) > len(rest):
                self._tell(number, outcomes)

        if first.status == "finished" and rest:
            for point in rest:
                self._submit(point, after_another)
        else:
            self._progress.drop(len(rest))
            self._tell(number, outcomes)

    def _tell(self, number: int, outcomes: list[Outcome]) -> None:
        statuses = {outcome.status for outcome in outcomes}
        returns = [o.eval_return_mean for o in outcomes if o.eval_return_mean is not None]
        excess = [o.eval_cost_excess for o in outcomes if o.eval_cost_excess is not None]
        if statuses == {"finished"} and returns:
            if excess:
                self._study.trial(number).set_constraint(_COST, statistics.fmean(excess))
            self._study.optuna.tell(number, statistics.fmean(returns))
        elif "stopped" not in statuses:
            state = TrialState.PRUNED if "pruned" in statuses else TrialState.FAIL
            self._study.optuna.tell(number, state=state)

    def best(self) -> dict[str, Any] | None:
        """Return the overrides of the best complete trial, and its mean scores over the seeds.

        A trial that is over its cost limit is behind all that are less so.
        """
        trials = self._study.optuna.get_trials(states=[TrialState.COMPLETE])
        if not trials:
            return None
        trial = max(trials, key=lambda x: (-max(x.constraints.get(_COST, 0), 0), x.value))
        overrides = [f"{key}={_text(value)}" for key, value in trial.params.items()]
        return {"overrides": overrides, "eval_return_mean": trial.value, **trial.constraints}


def _suggest(trial: Trial, key: str, axis: SearchRange | list[str]) -> str:
    if not isinstance(axis, SearchRange):
        by_label = {_label(key, choice, index): choice for index, choice in enumerate(axis)}
        return by_label[trial.suggest_categorical(key, list(by_label))]
    if axis.is_integer:
        return _text(trial.suggest_int(key, int(axis.low), int(axis.high), log=axis.log))
    return _text(trial.suggest_float(key, axis.low, axis.high, log=axis.log))


def _label(key: str, choice: str, index: int) -> str:
    """What Optuna records of a choice. One with a secret is masked, and told apart by its place."""
    masked = mask(choice, key)
    return choice if masked == choice else f"{masked} (choice {index + 1})"


def _text(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
