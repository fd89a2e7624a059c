"""An MLflow store that an earlier release wrote, with its sweeps and runs, opens whole."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import lightning_rl
from lightning_rl.experiment.comparison import compare
from lightning_rl.experiment.sweeping import Plan, sweep

ARCHIVES = sorted(Path(__file__).parent.glob("format_*/project.tar.xz"))
GRID = Plan(configs=["swept.yaml"], seeds=[0, 1], grid=["algorithm.lr=0.01,0.02"])
SEARCH = Plan(configs=["swept.yaml"], search=["algorithm.gamma=0.9:0.99"], trials=2)


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.parent.name)
def record(request):
    """What scripts/keep_checkpoints.py noted of the project, which is now the current folder."""
    shutil.unpack_archive(request.param, ".")
    return json.loads(Path("record.json").read_text())


def test_a_grid_trains_only_its_new_points_and_compares_them_with_the_old(record):
    result = sweep(replace(GRID, seeds=[0, 1, 2]))
    assert result.parent_run_id == record["grid"]["parent"]
    assert [run["run_id"] for run in result.runs if run["skipped"]] == record["grid"]["runs"]
    assert [run["seed"] for run in result.runs if not run["skipped"]] == [2, 2]
    groups = compare(where=f"tags.mlflow.parentRunId = '{result.parent_run_id}'").groups
    assert [group.n for group in groups] == [3, 3]


def test_a_search_keeps_its_trials(record):
    result = sweep(SEARCH)
    assert result.parent_run_id == record["search"]["parent"]
    assert result.best == record["search"]["best"]
    assert all(run["skipped"] for run in result.runs)


def test_a_stopped_run_resumes_by_its_id_and_keeps_its_curve(record):
    run_id, stopped_at = record["stopped"]["run_id"], record["stopped"]["env_steps"]
    result = lightning_rl.fit(resume=run_id)
    assert (result.run_id, result.env_steps) == (run_id, 256)
    steps = lightning_rl.curves(run_id).index
    assert steps.min() < stopped_at < steps.max()
