import math
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import lightning_rl
from lightning_rl.errors import InputError
from lightning_rl.schema.flat import safe_key
from lightning_rl.tracking import (
    RunLogger,
    TrackingConfig,
    find_checkpoint,
    open_client,
    sqlite,
)
from lightning_rl.tracking.delivery import deliver_pending
from lightning_rl.tracking.uri import tracking_uri

CONFIG = {"seed": 3, "total_steps": 100, "algorithm": {"lr": 0.001, "hidden": [64, 64]}}


def curve(run_id, key="x"):
    return sorted((m.step, m.value) for m in open_client(None).get_metric_history(run_id, key))


def python(code, **variables):
    """Run `code` as a user would: with none of the variables that tell MLflow it is in a test."""
    kept = {k: v for k, v in os.environ.items() if k in ("PATH", "HOME", "XDG_CACHE_HOME")}
    environment = kept | {"PYTHONPATH": str(Path(lightning_rl.__file__).parents[1])} | variables
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False
    )


def test_a_run_holds_its_config_metrics_files_and_provenance(start, project, tmp_path):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "x"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    logger = start(CONFIG, tags={"idea": "new"})
    logger.log_metrics({"x": 1.5}, 10)
    logger.log_metrics({"x": 2.5}, 20)
    logger.log_artifact_bytes("plots/a.json", b"{}")
    (logger.checkpoint_dir / "last.ckpt").write_text("in place")
    logger.log_file(logger.checkpoint_dir / "last.ckpt", "checkpoints")
    (tmp_path / "best.ckpt").write_text("elsewhere")
    logger.log_file(tmp_path / "best.ckpt", "checkpoints")
    logger.finalize("failed")
    logger.finish("FINISHED")

    client = open_client(None)
    (run,) = client.search_runs([client.get_experiment_by_name("lightning_rl").experiment_id])
    info = run.info
    assert (info.run_id, info.run_name, info.status) == (logger.run_id, "a run", "FINISHED")
    assert run.data.params == {
        "seed": "3",
        "total_steps": "100",
        "algorithm.lr": "0.001",
        "algorithm.hidden": "[64, 64]",
    }
    assert run.data.tags["idea"] == "new"
    assert run.data.tags["mlflow.source.git.commit"] == commit
    assert run.data.tags["version.lightning_rl"] == lightning_rl.__version__
    assert curve(logger.run_id) == [(10, 1.5), (20, 2.5)]
    saved = Path(client.download_artifacts(logger.run_id, "", str(tmp_path)))
    assert yaml.safe_load((saved / "config.yaml").read_text()) == CONFIG
    assert (saved / "plots/a.json").read_bytes() == b"{}"
    assert (saved / "checkpoints/last.ckpt").read_text() == "in place"
    assert (saved / "checkpoints/best.ckpt").read_text() == "elsewhere"
    assert not list((project / "mlruns/pending").iterdir())


def test_a_logger_that_was_not_started_does_nothing(project):
    logger = pickle.loads(pickle.dumps(RunLogger(TrackingConfig(), "rank 1")))
    logger.log_metrics({"x": 1}, 1)
    logger.log_file("absent")
    logger.log_artifact_bytes("a", b"")
    logger.finish("FINISHED")
    assert logger.run_id is None
    assert not list(project.iterdir())


def test_with_tracking_off_each_run_has_its_own_folder_and_there_is_no_store(start, project):
    first, second = start(enabled=False), start(enabled=False)
    assert first.checkpoint_dir != second.checkpoint_dir
    assert start(enabled=False, resumed=first.identity()).checkpoint_dir == first.checkpoint_dir
    assert [path.name for path in project.iterdir()] == ["mlruns"]


def test_odd_keys_and_values_lose_nothing(start):
    logger = start({"env": {"kwargs": {"a[0]": "x" * 9000}}}, tags={"(tag)": "v"})
    logger.log_metrics({"x": 1, "hit@1": 2, "hit#1": 3, "/": 4, "nan": math.nan}, 5)
    logger.finish("FINISHED")
    metrics = open_client(None).get_run(logger.run_id).data.metrics
    assert math.isnan(metrics.pop("nan"))
    assert sorted(metrics.values()) == [1, 2, 3, 4]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text(alphabet="a./ :@é\n\\", max_size=8) | st.text(max_size=300))
def test_every_key_becomes_one_that_mlflow_accepts(key):
    from mlflow.utils.validation import _validate_metric

    assert _validate_metric(safe_key(key), 1.0, 0, 0) is None


def test_resume_reopens_the_run_records_the_change_and_repeats_no_step(start):
    first = start(CONFIG)
    for step in (10, 20, 30):
        first.log_metrics({"x": 1}, step)
    first.finish("KILLED")
    second = start(CONFIG | {"total_steps": 200}, first.identity())
    run = open_client(None).get_run(first.run_id)
    assert (second.run_id, second.checkpoint_dir) == (first.run_id, first.checkpoint_dir)
    assert run.info.status == "RUNNING"
    assert {k: v for k, v in run.data.tags.items() if k.startswith("resumed.")} == {
        "resumed.total_steps": "200"
    }
    for step in (20, 30, 40):
        second.log_metrics({"x": 2}, step)
    second.finish("FINISHED")
    assert curve(first.run_id) == [(10, 1), (20, 1), (30, 1), (40, 2)]


def test_resume_with_other_settings_keeps_the_new_points_too(start):
    first = start(CONFIG)
    first.log_metrics({"x": 1}, 20)
    first.finish("FINISHED")
    second = start(CONFIG | {"algorithm": {"lr": 0.5}}, first.identity())
    second.log_metrics({"x": 2}, 20)
    second.finish("FINISHED")
    assert curve(first.run_id) == [(20, 1), (20, 2)]


def test_resume_in_another_store_says_so_and_starts_a_new_run(start, warnings):
    first = start(uri="sqlite:///other.db")
    first.finish("KILLED")
    second = start(resumed=first.identity())
    assert second.run_id != first.run_id
    assert open_client(None).get_run(second.run_id).data.params == {"seed": "0"}
    (warning,) = warnings()
    assert first.run_id in warning


def test_a_deleted_experiment_stays_deleted_and_its_name_is_used_again(start):
    first = start()
    first.finish("FINISHED")
    client = open_client(None)
    client.delete_experiment(client.get_run(first.run_id).info.experiment_id)
    second = start()
    runs = client.search_runs([client.get_experiment_by_name("lightning_rl").experiment_id])
    assert [run.info.run_id for run in runs] == [second.run_id]
    assert client.get_run(first.run_id).info.lifecycle_stage == "deleted"


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_project_works_in_a_new_and_oddly_named_folder(start, project, monkeypatch, relocate):
    first = start()
    (first.checkpoint_dir / "last.ckpt").write_text("weights")
    first.finish("KILLED")
    new = Path(relocate(project, project.with_name("né w? #1 %20 'x'")))
    monkeypatch.chdir(new)
    found = find_checkpoint(first.run_id, None, "best")
    assert found.is_relative_to(new)
    assert found.read_text() == "weights"
    assert start(resumed=first.identity()).checkpoint_dir == found.parent
    listed = open_client(None).list_artifacts(first.run_id, "checkpoints")
    assert [file.path for file in listed] == ["checkpoints/last.ckpt"]
    assert start().checkpoint_dir.is_relative_to(new)
    assert start(experiment="<b>/../x").checkpoint_dir.is_relative_to(new / "mlruns")
    assert {path.name for path in new.parent.iterdir()} <= {new.name, project.name}


def test_only_the_first_open_after_a_move_reads_the_runs(start, project, monkeypatch):
    from mlflow import MlflowClient

    start().finish("FINISHED")
    searches, search_runs = [], MlflowClient.search_runs

    def counted(*args, **kwargs):
        searches.append(args)
        return search_runs(*args, **kwargs)

    monkeypatch.setattr(MlflowClient, "search_runs", counted)
    open_client(None)
    assert not searches
    monkeypatch.chdir(shutil.move(project, project.with_name("moved")))
    open_client(None)
    open_client(None)
    assert len(searches) == 1


def test_a_locked_database_delays_only_the_delivery(start, monkeypatch, warnings):
    monkeypatch.setattr(sqlite, "_BUSY_SECONDS", 0.1)
    open_client(None)
    with closing(sqlite3.connect("mlflow.db")) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        logger = start()
        logger.log_metrics({"x": 1}, 1)
        (logger.checkpoint_dir / "last.ckpt").write_text("weights")
        logger.log_file(logger.checkpoint_dir / "last.ckpt", "checkpoints")
    logger.finish("FINISHED")
    (warning,) = warnings()
    assert "locked" in warning
    assert curve(logger.run_id) == [(1, 1)]
    assert find_checkpoint(logger.run_id, None, "last").read_text() == "weights"


def test_a_killed_process_loses_nothing_and_was_quiet_with_telemetry_off(project):
    # The assertion comes before MLflow's import, so a regression cannot send anything.
    done = python("""
import os, signal
from lightning_rl.tracking import RunLogger, TrackingConfig
assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
logger = RunLogger(TrackingConfig(), "doomed")
logger.start({"seed": 0})
from mlflow.telemetry import get_telemetry_client
print(logger.run_id, get_telemetry_client(), flush=True)
for step in range(2500):
    logger.log_metrics({"x": step}, step)
os.kill(os.getpid(), signal.SIGKILL)
""")
    assert done.stderr == ""
    run_id, telemetry = done.stdout.split()
    assert telemetry == "None"
    assert (deliver_pending(), deliver_pending()) == (1, 0)
    assert curve(run_id) == [(step, step) for step in range(2500)]
    assert open_client(None).get_run(run_id).info.status == "KILLED"


def test_runs_that_start_together_on_a_new_store_all_start(tmp_path):
    done = python(
        """
import multiprocessing
from lightning_rl.tracking import open_client, store
import mlflow.store.tracking.sqlalchemy_store

def begin():
    together.wait()
    client = open_client(None)
    together.wait()
    client.create_run(store.experiment_id(client, "new"))

context = multiprocessing.get_context("fork")
together = context.Barrier(3, timeout=200)
for process in [context.Process(target=begin) for _ in range(3)]:
    process.start()
""",
        XDG_CACHE_HOME=str(tmp_path / "empty cache"),
    )
    client = open_client(None)
    runs = client.search_runs([client.get_experiment_by_name("new").experiment_id])
    assert len(runs) == 3, done.stderr


@pytest.mark.parametrize(
    "uri",
    [
        "mlruns",
        "file:///tmp/mlruns",
        "localhost:5000",
        "http://",
        "http://localhost:port",
        "htp://localhost",
        "sqlite://mlflow.db",
        "sqlite:///:memory:",
        "sqlite:///notes.txt",
        "sqlite:///notes.txt/mlflow.db",
        "sqlite:///.",
    ],
)
def test_an_unusable_store_is_refused_at_the_start(start, project, uri):
    Path("notes.txt").write_text("not a database, and not to be lost")
    with pytest.raises(InputError, match=r"tracking URI|MLflow store"):
        start(uri=uri)
    assert Path("notes.txt").read_text() == "not a database, and not to be lost"
    assert not list(project.glob("mlruns/pending/*"))


def test_the_config_outranks_the_variable_which_outranks_the_default(project, monkeypatch):
    assert tracking_uri(None) == f"sqlite:///{project}/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://localhost:1")
    assert tracking_uri(None) == "http://localhost:1"
    assert tracking_uri("http://localhost:2") == "http://localhost:2"


def test_a_checkpoint_is_found_by_file_or_folder(project):
    for name in ("last.ckpt", "best.ckpt"):
        Path(name).touch()
    assert find_checkpoint("last.ckpt", None, "best") == project / "last.ckpt"
    assert find_checkpoint(".", None, "best") == project / "best.ckpt"
    assert find_checkpoint(project, None, "last") == project / "last.ckpt"


@pytest.mark.parametrize("reference", ["absent.ckpt", ".", "a" * 32])
def test_a_missing_checkpoint_is_refused_and_creates_no_store(project, reference):
    with pytest.raises(InputError, match=r"checkpoint|\.ckpt"):
        find_checkpoint(reference, None, "last")
    assert not list(project.iterdir())
