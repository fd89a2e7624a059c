import os
import shutil
import time
import uuid
from pathlib import Path

import pytest
import pytorch_lightning as pl

import lightning_rl
from lightning_rl.cli import main
from lightning_rl.experiment.comparison import Question, compare, log_comparison
from lightning_rl.tracking import find_checkpoint, open_client, record, store, uploader
from lightning_rl.tracking.delivery import deliver_pending
from tests.support.processes import Child
from tests.support.runs import train
from tests.support.stores import section


@pytest.fixture
def client(server_port):
    return open_client(f"http://127.0.0.1:{server_port}")


def steps(client, run_id):
    return sorted(metric.step for metric in client.get_metric_history(run_id, "x"))


def save(logger, text):
    (logger.checkpoint_dir / "last.ckpt").write_text(text)
    logger.log_file(logger.checkpoint_dir / "last.ckpt", "checkpoints")


def test_checkpoints_go_to_the_server_and_come_back_by_run_id(start, line, tmp_path, monkeypatch):
    logger = start(uri=line.uri)
    save(logger, "old")
    save(logger, "new")
    logger.finish("FINISHED")
    monkeypatch.chdir(tmp_path)
    assert find_checkpoint(logger.run_id, line.uri, "best").read_text() == "new"


@pytest.mark.parametrize("fault", ["down", "deaf"])
def test_an_outage_gives_one_warning_and_loses_and_doubles_nothing(
    start, line, client, warnings, eventually, fault
):
    logger = start(uri=line.uri)
    line.state = fault
    logger.log_metrics({"x": 0}, 0)
    eventually(warnings)
    for step in range(1, 5):
        logger.log_metrics({"x": step}, step)
        time.sleep(0.1)
    line.state = "up"
    eventually(lambda: len(steps(client, logger.run_id)) >= 5)
    logger.finish("FINISHED")
    assert steps(client, logger.run_id) == [0, 1, 2, 3, 4]
    assert len(warnings()) == 1


def test_a_run_that_never_saw_the_server_is_delivered_later_and_keeps_no_password(
    start, line, client, warnings, project
):
    line.state = "down"
    uri, experiment = line.uri.replace("//", "//me:hunter2@"), uuid.uuid4().hex
    logger = start({"tracking": {"uri": uri}}, uri=uri, experiment=experiment)
    logger.log_metrics({"x": 1}, 7)
    logger.log_artifact_bytes("plots/a.txt", b"a")
    save(logger, "weights")
    logger.finish("FINISHED")
    assert logger.run_id is None
    (warning,) = warnings()
    written = [path.read_text() for path in project.rglob("*") if path.is_file()]
    assert "hunter2" not in str([warning, logger.identity(), written])
    assert main(["sync"]) == 1

    line.state = "up"
    assert main(["sync"]) == 0
    (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    assert (run.info.status, steps(client, run.info.run_id)) == ("FINISHED", [7])
    artifacts = {file.path for file in client.list_artifacts(run.info.run_id)}
    assert artifacts == {"checkpoints", "config.yaml", "plots"}


def test_resume_delivers_the_earlier_attempt_to_the_same_run(start, line, client):
    line.state = "down"
    first = start(uri=line.uri)
    first.log_metrics({"x": 1}, 1)
    first.log_metrics({"x": 2}, 2)
    first.finish("KILLED")
    line.state = "up"
    second = start(resumed=first.identity(), uri=line.uri)
    assert client.get_run(second.run_id).info.status == "RUNNING"
    second.log_metrics({"x": 2}, 2)
    second.log_metrics({"x": 3}, 3)
    second.finish("FINISHED")
    assert steps(client, second.run_id) == [1, 2, 3]


def test_the_next_run_in_the_folder_delivers_what_is_pending(start, line, client, eventually):
    first = start(uri=line.uri)
    line.state = "down"
    first.finish("FAILED")
    assert client.get_run(first.run_id).info.status == "RUNNING"
    line.state = "up"
    start(uri=line.uri)
    eventually(lambda: client.get_run(first.run_id).info.status == "FAILED")


def test_a_late_delivery_does_not_undo_a_resume_made_elsewhere(
    start, line, client, tmp_path, project, monkeypatch
):
    first = start(uri=line.uri)
    line.state = "down"
    save(first, "old")
    first.finish("KILLED")
    line.state = "up"
    monkeypatch.chdir(tmp_path)
    second = start(resumed=first.identity(), uri=line.uri)
    save(second, "new")
    second.finish("FINISHED")
    monkeypatch.chdir(project)
    assert deliver_pending() == 1
    assert client.get_run(first.run_id).info.status == "FINISHED"
    assert find_checkpoint(first.run_id, line.uri, "last").read_text() == "new"


def on_server(uri):
    return {
        "total_steps": 200,
        "algorithm": {"name": "a2c", "rollout_steps": 5},
        "env": {"id": "tests.support.envs:Drift", "num_envs": 4},
        "eval": {"episodes": 1, "every_steps": 40},
        "tracking": {"enabled": True, "uri": uri},
    }


@pytest.mark.parametrize("case", ["usual", "no position tag", "server down"])
def test_an_early_checkpoint_resumed_in_another_folder_forks(
    line, client, tmp_path, monkeypatch, case
):
    stopped = train(on_server(line.uri), stop_at=60).result
    early = shutil.copy(stopped.last_checkpoint, tmp_path / "early.ckpt")
    parent = train(resume=stopped.last_checkpoint).result
    if case == "no position tag":
        client.delete_tag(parent.run_id, record.POSITION_TAG)
    monkeypatch.chdir(tmp_path)
    line.state = "down" if case == "server down" else "up"
    train(resume=early, total_steps=120)
    line.state = "up"
    deliver_pending()
    query = f"tags.`{record.FORKED_FROM_TAG}` = '{parent.run_id}'"
    (child,) = client.search_runs([client.get_run(parent.run_id).info.experiment_id], query)
    assert section(find_checkpoint(child.info.run_id, line.uri, "last"))["env_steps"] == 120
    for name in ("last", "best"):
        own = Path(getattr(parent, f"{name}_checkpoint")).read_bytes()
        assert find_checkpoint(parent.run_id, line.uri, name).read_bytes() == own


def test_a_run_resumed_elsewhere_by_its_id_is_the_same_run_and_keeps_its_best(
    line, tmp_path, monkeypatch
):
    class Worse(pl.Callback):
        def on_fit_start(self, trainer, algorithm):
            algorithm.is_better = lambda new, best: False

    stopped = train(on_server(line.uri), stop_at=40).result
    monkeypatch.chdir(tmp_path)
    overrides = [f"tracking.uri={line.uri}"]
    resumed = lightning_rl.fit(None, overrides, resume=stopped.run_id, callbacks=[Worse()])
    assert (resumed.run_id, section(resumed.best_checkpoint)["env_steps"]) == (stopped.run_id, 40)


def test_two_machines_that_train_one_run_at_once_both_keep_their_ends(line, client, tmp_path):
    class OtherMachine(pl.Callback):
        def on_train_start(self, trainer, algorithm):
            Child(lambda: (os.chdir(tmp_path), train(resume=copy).result)).result()

    stopped = train(on_server(line.uri), stop_at=40).result
    copy = shutil.copy(stopped.last_checkpoint, tmp_path / "copy.ckpt")
    train(resume=stopped.last_checkpoint, total_steps=120, callbacks=[OtherMachine()])
    assert section(find_checkpoint(stopped.run_id, line.uri, "last"))["env_steps"] == 200
    (aside,) = [x.path for x in client.list_artifacts(stopped.run_id, "checkpoints") if x.is_dir]
    assert (
        section(client.download_artifacts(stopped.run_id, f"{aside}/last.ckpt"))["env_steps"] == 120
    )


def test_a_server_that_never_answers_stalls_nothing(start, line, warnings, monkeypatch, eventually):
    monkeypatch.setattr(uploader, "START_SECONDS", 0.2)
    line.state = "silent"
    began = time.monotonic()
    logger = start(uri=line.uri)
    cpu = time.thread_time()
    for step in range(1000):
        logger.log_metrics({"x": step}, step)
    assert (time.thread_time() - cpu) / 1000 < 500e-6
    logger.finish("KILLED")
    assert time.monotonic() - began < 30  # MLflow's own patience is 120 s a request
    assert len(warnings()) == 1
    line.state = "up"
    eventually(lambda: not list(logger.checkpoint_dir.parents[2].glob("pending/*")))


def test_compare_pages_through_a_server_and_logs_its_report_there(start, line, client, monkeypatch):
    monkeypatch.setattr(store, "PAGE_SIZE", 2)
    experiment = uuid.uuid4().hex
    for seed in range(3):
        logger = start({"seed": seed, "env": {"id": "A-v0"}}, uri=line.uri, experiment=experiment)
        logger.log_metrics({"x": seed}, 1)
        logger.finish("FINISHED")
    found = compare(experiment, Question(metric="x"), uri=line.uri)
    assert [(group.n, group.mean.value) for group in found.groups] == [(3, 1)]
    run_id = log_comparison(found, {"report.html": b"<p>"}, line.uri)
    assert [file.path for file in client.list_artifacts(run_id)] == ["report.html"]


def test_a_failed_run_does_not_wait_again_for_a_server_that_has_long_been_silent(
    start, line, client, monkeypatch, eventually
):
    logger = start(uri=line.uri)
    monkeypatch.setattr(uploader, "FINISH_SECONDS", 1.0)
    line.state = "silent"
    logger.log_metrics({"x": 1}, 1)
    time.sleep(1.5)
    began = time.monotonic()
    logger.finish("FAILED")
    assert time.monotonic() - began < 1.0
    line.state = "up"
    eventually(lambda: client.get_run(logger.run_id).info.status == "FAILED")
