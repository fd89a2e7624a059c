"""Looking at what runs have left in MLflow and on disk."""

from pathlib import Path

from lightning_rl.data.checkpoint import SECTION, read_checkpoint
from lightning_rl.tracking import open_client, record


def training_runs(uri=None):
    """Oldest first."""
    client = open_client(uri)
    runs = client.search_runs([x.experiment_id for x in client.search_experiments()])
    return [run for run in reversed(runs) if record.KIND_TAG not in run.data.tags]


def section(path):
    return read_checkpoint(path)[SECTION]


def weights(path):
    return dict(read_checkpoint(path)["state_dict"])


def contents(folder, pattern="*"):
    return {path: path.read_bytes() for path in Path(folder).rglob(pattern) if path.is_file()}
