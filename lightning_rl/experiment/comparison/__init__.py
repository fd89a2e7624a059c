"""Compare groups of MLflow runs, with intervals (Agarwal et al., NeurIPS 2021)."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lightning_rl.errors import InputError
from lightning_rl.experiment.comparison.analysis import Comparison, Question, analyse
from lightning_rl.experiment.comparison.runs import read_runs
from lightning_rl.tracking import record, store

__all__ = ["Comparison", "Question", "compare"]

log = logging.getLogger(__name__)


def compare(
    experiments: str | Sequence[str] | None = None,
    question: Question | None = None,
    *,
    uri: str | None = None,
    where: str = "",
) -> Comparison:
    """Group finished runs by their settings, and compare the groups' scores.

    Args:
        experiments: The name of an MLflow experiment, or several. None is the one that `fit`
            would record to.
        question: The metric, and how to score and group the runs. None compares the last
            `eval/return_mean`.
        uri: The store. None is `MLFLOW_TRACKING_URI`, or else `sqlite:///mlflow.db`.
        where: An MLflow filter that the runs must match, such as `"params.seed != '0'"`.

    Returns:
        The statistics of each group and of each pair of groups.

    Raises:
        InputError: If the store cannot be read, or has no run that can be compared.
    """
    question = question or Question()
    with store.reading(uri) as client:
        chosen = experiments or store.experiment_name(client, None)
        names = [chosen] if isinstance(chosen, str) else list(dict.fromkeys(chosen))
        runs, left_out = read_runs(client, names, question.metric, where)
    return analyse(names, question, runs, left_out)


def log_comparison(comparison: Comparison, files: dict[str, bytes], uri: str | None) -> str | None:
    """Log `files` to a new MLflow run and return its id. On failure, warn and return None."""
    from sqlalchemy.exc import SQLAlchemyError

    tags = {record.KIND_TAG: "comparison"}
    name = f"comparison of {comparison.question.metric}"
    try:
        with store.reading(uri) as client, tempfile.TemporaryDirectory() as folder:
            experiment = store.experiment_id(client, comparison.experiments[0])
            run = store.create_run(client, experiment, name, tags)
            for artifact, data in files.items():
                source = Path(folder) / artifact
                source.write_bytes(data)
                store.log_artifact(client, run, source, artifact)
            client.set_terminated(run.info.run_id)
    except (InputError, OSError, SQLAlchemyError) as error:
        log.warning("The report was not logged to MLflow: %s", store.describe_error(error))
        return None
    return run.info.run_id
