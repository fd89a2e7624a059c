"""`fit` as it runs from a shell, with its uploader in another process."""

import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from lightning_rl.tracking import open_client, sqlite, uploader, uploader_process
from lightning_rl.tracking.delivery import deliver_pending
from tests.support.commands import Command
from tests.support.processes import survivors
from tests.support.stores import section, training_runs

ENDLESS = ["algorithm.name=a2c", "env.id=CartPole-v1", "total_steps=1e9", "eval.episodes=0"]
ENDLESS += ["checkpoint.dir=saved", "checkpoint.every_steps=200", "tracking.log_every_steps=40"]
LAST = Path("saved/last.ckpt")


def fit(*overrides):
    def as_in_a_new_interpreter():
        uploader_process._has_imported = lambda *names: False
        sqlite._BUSY_SECONDS = uploader.INTERVAL_SECONDS = 0.1

    return Command("fit", *ENDLESS, *overrides, "--json", before=as_in_a_new_interpreter)


def assert_is_whole(status):
    (run,) = training_runs()
    history = open_client(None).get_metric_history(run.info.run_id, "loss/value")
    steps, saved = sorted(point.step for point in history), section(LAST)
    assert steps == list(range(40, steps[-1] + 1, 40))
    assert steps[-1] >= saved["env_steps"]
    assert (run.info.status, saved["run"]["run_id"]) == (status, run.info.run_id)
    stored = open_client(None).download_artifacts(run.info.run_id, "checkpoints/last.ckpt")
    assert section(stored)["env_steps"] == saved["env_steps"]
    assert not list(Path("mlruns/pending").iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_outlasts_a_signal_to_the_whole_group_and_delivers_everything(number):
    with fit() as live:
        live.wait_for(LAST.exists)
        (child,) = live.descendants()
        os.killpg(live.pid, number)
        stopped = live.finish()
    assert (stopped.status, "warning" in stopped.stderr) == (128 + number, False)
    assert stopped.json["run_id"] == training_runs()[0].info.run_id
    assert not survivors([child])
    assert_is_whole("KILLED")


def test_its_death_is_one_warning_and_loses_nothing():
    with fit() as live:
        live.wait_for(LAST.exists)
        live.descendants()[0].kill()
        steps = section(LAST)["env_steps"]
        live.wait_for(lambda: section(LAST)["env_steps"] > steps)
        os.kill(live.pid, signal.SIGTERM)
        assert live.finish().stderr.count("the process that sends them has ended") == 1
    assert deliver_pending() == 1
    assert_is_whole("KILLED")


def test_it_ends_with_a_run_that_is_killed():
    with fit() as live:
        live.wait_for(LAST.exists)
        (child,) = live.descendants()
        assert deliver_pending() == 0  # as the run is seen to be live
    assert not survivors([child])
    assert deliver_pending() == 1
    assert training_runs()[0].info.status == "KILLED"


def test_a_run_id_that_comes_late_reaches_the_checkpoints():
    open_client(None)
    with closing(sqlite3.connect("mlflow.db")) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        with fit() as live:
            live.wait_for(LAST.exists)
            assert section(LAST)["run"]["run_id"] is None
            holder.rollback()
            live.wait_for(lambda: section(LAST)["run"]["run_id"])
            os.kill(live.pid, signal.SIGTERM)
            assert live.finish().stderr.count("database is locked") == 1
    assert_is_whole("KILLED")


def test_a_bad_store_is_one_error_before_training():
    Path("mlflow.db").write_text("not a database, and not to be lost")
    refused = fit().finish()
    (message,) = refused.stderr.splitlines()
    assert (refused.status, message.startswith("error: the MLflow store")) == (2, True)
    assert Path("mlflow.db").read_text() == "not a database, and not to be lost"
    assert not [*Path().glob("saved/*"), *Path().glob("mlruns/pending/*")]
