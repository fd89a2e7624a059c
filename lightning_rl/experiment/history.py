"""What a run logged, as a table."""

from typing import TYPE_CHECKING, Any

from lightning_rl.errors import InputError
from lightning_rl.experiment.comparison.runs import read_curve
from lightning_rl.tracking import store
from lightning_rl.tracking.uri import address, tracking_uri

if TYPE_CHECKING:
    import pandas as pd


def curves(run: Any, *, uri: str | None = None) -> "pd.DataFrame":
    """A column for each metric of a run id or a `FitResult`, indexed by `env_steps`.

    A cell is NaN where that metric was not logged at that step.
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
