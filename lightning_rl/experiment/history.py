"""What a run logged, as a table."""

from typing import TYPE_CHECKING

from lightning_rl.errors import InputError
from lightning_rl.experiment.comparison.runs import read_curve
from lightning_rl.tracking import store
from lightning_rl.tracking.uri import address, tracking_uri

if TYPE_CHECKING:
    import pandas as pd

    from lightning_rl.experiment.fitting import FitResult


def curves(run: "str | FitResult", *, uri: str | None = None) -> "pd.DataFrame":
    """Read everything that a run logged.

    Args:
        run: An MLflow run id, or a `FitResult`.
        uri: The MLflow store, if it is not the default one.

    Returns:
        A column for each metric, indexed by `env_steps`. It is NaN where nothing was logged.
    """
    import pandas as pd

    run_id = getattr(run, "run_id", run)
    if run_id is None:
        raise InputError("this run has no MLflow id: tracking was off, or its store never answered")
    with store.reading(uri) as client:
        found = store.get_run(client, str(run_id))
        if found is None:
            raise InputError(f"run {run_id} is not in {address(tracking_uri(uri))}; pass its uri")
        read = {name: read_curve(client, found, name) for name in sorted(found.data.metrics)}
    columns = {name: pd.Series(x.values, x.steps.astype(int)) for name, x in read.items()}
    return pd.DataFrame(columns).sort_index().rename_axis("env_steps")
