"""What an MLflow user does by habit reaches the run."""

import http.server
import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import gymnasium as gym
import mlflow
import pynvml
import pytest
import pytorch_lightning as pl
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.loggers import MLFlowLogger

import lightning_rl
from lightning_rl import InputError, RunError
from lightning_rl.algorithms import A2C
from lightning_rl.experiment.comparison import compare
from lightning_rl.experiment.sweeping.history import SweepHistory
from lightning_rl.tracking import find_checkpoint, open_client, record
from lightning_rl.tracking.uri import tracking_uri
from tests.support.runs import train, train_on
from tests.support.stores import section, training_runs

SHORT = {
    "total_steps": 20,
    "algorithm": {"name": "a2c", "rollout_steps": 5},
    "env": {"id": "tests.support.envs:Probe", "num_envs": 2},
    "tracking": {"enabled": True},
}
SMALL = {"network": {"hidden": [4]}, "eval": {"episodes": 1, "max_episode_steps": 10}}


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    """`MLFlowLogger` and `set_tracking_uri` leave the store set for the whole process."""
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")


def at_the_end(function):
    return [LambdaCallback(on_train_end=lambda trainer, _: function(trainer))]


def artifacts(run_id, uri=None):
    return {file.path for file in open_client(uri).list_artifacts(run_id)}


@pytest.mark.quick
def test_fluent_calls_and_the_loggers_client_reach_this_run_in_its_own_store():
    def log(trainer):
        logger = trainer.logger
        assert mlflow.active_run().info.run_id == logger.run_id
        assert isinstance(logger.experiment, mlflow.MlflowClient)
        assert logger.experiment_id == mlflow.active_run().info.experiment_id
        mlflow.log_metric("fluent", 1)
        mlflow.log_param("fluent", "a")
        mlflow.log_text("text", "fluent.txt")
        logger.experiment.log_metric(logger.run_id, "client", 2)
        logger.log_hyperparams({"mine": {"width": 3}})

    uri, before = "sqlite:///other.db", mlflow.get_tracking_uri()
    result = train(SHORT, tracking={"uri": uri}, callbacks=at_the_end(log)).result
    assert (mlflow.active_run(), mlflow.get_tracking_uri()) == (None, before)
    train(resume=result.last_checkpoint, total_steps=40)
    (run,) = training_runs(uri)
    assert (run.data.metrics["fluent"], run.data.metrics["client"]) == (1, 2)
    params = record.current_params(run.data.params, run.data.tags)
    assert (params["fluent"], params["mine.width"], run.info.status) == ("a", "3", "FINISHED")
    assert "fluent.txt" in artifacts(result.run_id, uri)
    assert not Path("mlflow.db").exists()


LATE_IMPORT = """
import sys
from lightning_rl.tracking import fluent

with fluent.activated(sys.argv[1], lambda: sys.argv[2]):
    assert "mlflow" not in sys.modules
    from mlflow import log_metric

    log_metric("late", 1)
"""


def test_the_run_becomes_active_when_mlflow_is_first_imported_within_it(start):
    """As in a callback under the command line, which leaves MLflow to another process."""
    run_id = start().run_id
    subprocess.run([sys.executable, "-c", LATE_IMPORT, tracking_uri(None), run_id], check=True)
    (run,) = training_runs()
    assert (run.data.metrics, run.info.status) == ({"late": 1}, "RUNNING")


def test_every_rank_logs_to_the_one_run_and_only_the_first_has_a_client():
    def log(trainer):
        import mlflow

        mlflow.log_metric(f"fluent_{trainer.global_rank}", 1)
        logger = trainer.logger
        logger.experiment.log_metric(logger.run_id, f"client_{trainer.global_rank}", 1)

    train_on(2, SHORT, callbacks=at_the_end(log))
    (run,) = training_runs()
    names = {name for name in run.data.metrics if "/" not in name}
    assert names == {"fluent_0", "fluent_1", "client_0"}


def test_with_tracking_off_the_client_does_nothing():
    def log(trainer):
        trainer.logger.experiment.log_metric(trainer.logger.run_id, "x", 1)
        assert mlflow.active_run() is None

    train(SHORT, tracking={"enabled": False}, callbacks=at_the_end(log))
    assert not Path("mlflow.db").exists()


def test_a_fluent_call_before_the_server_has_answered_makes_no_second_run(line):
    line.state = "down"
    log = at_the_end(lambda trainer: mlflow.log_metric("x", 1))
    with pytest.raises(RunError, match="has no id yet"):
        train(SHORT, tracking={"uri": line.uri}, callbacks=log)


@pytest.mark.quick
def test_a_fit_inside_start_run_is_nested_under_it_and_leaves_it_active():
    client = open_client(None)
    mlflow.set_tracking_uri(tracking_uri(None))
    with mlflow.start_run(experiment_id=client.create_experiment("study")) as parent:
        child = client.get_run(train(SHORT).result.run_id)
        elsewhere = train(SHORT, tracking={"uri": "sqlite:///other.db"}).result.run_id
        assert mlflow.active_run() is parent
        assert client.get_run(parent.info.run_id).info.status == "RUNNING"
    assert child.data.tags[record.NESTING_TAG] == parent.info.run_id
    assert child.info.experiment_id == parent.info.experiment_id
    assert client.get_run(parent.info.run_id).data.params == {}
    assert record.NESTING_TAG not in open_client("sqlite:///other.db").get_run(elsewhere).data.tags


def test_a_sweep_inside_start_run_is_nested_under_it():
    client, uri = open_client(None), tracking_uri(None)
    mlflow.set_tracking_uri(uri)
    with mlflow.start_run() as parent:
        sweep = SweepHistory(uri, "study", "key", {"configs": "a2c"})
    assert client.get_run(sweep.parent_id).data.tags[record.NESTING_TAG] == parent.info.run_id


def test_system_metrics_are_recorded_when_mlflows_variable_asks(monkeypatch):
    stand_in = {
        "nvmlInit": None,
        "nvmlDeviceGetCount": 1,
        "nvmlDeviceGetHandleByIndex": 0,
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(used=1e6, total=4e6),
        "nvmlDeviceGetUtilizationRates": SimpleNamespace(gpu=70),
        "nvmlDeviceGetPowerUsage": 1,
        "nvmlDeviceGetEnforcedPowerLimit": 2,
    }
    for name, value in stand_in.items():
        monkeypatch.setattr(pynvml, name, lambda *_, value=value: value)
    train(SHORT)
    monkeypatch.setenv("MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING", "true")
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.05")
    train(SHORT, callbacks=at_the_end(lambda trainer: time.sleep(0.3)))
    without, watched = training_runs()
    assert not [name for name in without.data.metrics if name.startswith("system/")]
    metrics, cpu = watched.data.metrics, "system/cpu_utilization_percentage"
    assert len(open_client(None).get_metric_history(watched.info.run_id, cpu)) > 1
    assert metrics["system/system_memory_usage_megabytes"] > 100
    assert metrics["system/gpu_0_utilization_percentage"] == 70
    assert metrics["system/gpu_0_memory_usage_percentage"] == 25


def fit_with_mlflow_logger(model, ckpt_path=None, run_id=None, **options):
    open_client(None)
    logger = MLFlowLogger("own", tracking_uri=tracking_uri(None), run_id=run_id)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(accelerator="cpu", logger=logger, **quiet, **options)
    trainer.fit(model, ckpt_path=ckpt_path)
    return trainer


@pytest.mark.quick
def test_compare_tells_apart_the_tasks_of_a_users_own_trainer_or_leaves_them_out():
    for env, seed in [("CartPole-v1", 0), ("CartPole-v1", 1), ("Acrobot-v1", 0)]:
        fit_with_mlflow_logger(A2C(env, 40, seed=seed, **SMALL))
    unknown = fit_with_mlflow_logger(A2C("Acrobot-v1", 40, **SMALL), enable_autolog_hparams=False)
    found = compare("own")
    assert {g.task: g.n for g in found.groups if "v1" in g.task} == {
        "Acrobot-v1": 1,
        "CartPole-v1": 2,
    }
    (left_out,) = found.left_out
    assert (left_out.run_id, "env.id" in left_out.reason) == (unknown.logger.run_id, True)


def test_compare_tells_apart_closures_of_one_name():
    for seed, name in enumerate(["CartPole-v1", "CartPole-v1", "Acrobot-v1"]):

        def maker(name):
            return lambda: gym.make(name)

        train(SHORT, SMALL, env={"id": maker(name)}, seed=seed)
    assert sorted(g.n for g in compare().groups if "lambda" in g.task) == [1, 2]


def test_a_users_logger_takes_saved_hyperparameters_a_changed_resume_and_no_secret():
    class Saving(A2C):
        def __init__(self, total_steps, fast_path=True):
            env = {"id": lambda api_key: gym.make("CartPole-v1"), "kwargs": {"api_key": "hunter2"}}
            super().__init__(env, total_steps, **SMALL)
            self.save_hyperparameters("fast_path")

    first = fit_with_mlflow_logger(Saving(40))
    path, run_id = first.checkpoint_callback.best_model_path, first.logger.run_id
    fit_with_mlflow_logger(Saving(80), path, run_id)
    data = open_client(None).get_run(run_id).data
    assert (data.params["total_steps"], data.tags["resumed.total_steps"]) == ("40", "80")
    assert "hunter2" not in str([data.params, data.tags])


@contextmanager
def serving(answer):
    """A server on loopback. `answer(method, path, body)` gives a status and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply = answer(self.command, self.path, body)
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(reply)

        do_GET = do_POST = do_PUT = respond

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_resume_by_run_id_and_a_callback_outlast_a_429_to_each_request(
    server_port, tmp_path, monkeypatch, warnings
):
    direct, refused = f"http://127.0.0.1:{server_port}", set()

    def refuse_once(method, path, body):
        if (path, body) not in refused:
            refused.add((path, body))
            return 429, b"{}"
        headers = {"Content-Type": "application/json"}
        try:
            with urlopen(Request(direct + path, body or None, headers, method=method)) as reply:
                return reply.status, reply.read()
        except HTTPError as error:
            return error.code, error.read()

    stopped = train(SHORT, tracking={"uri": direct}, stop_at=0).result
    monkeypatch.chdir(tmp_path)
    log = at_the_end(lambda trainer: mlflow.log_metric("mine", 1))
    with serving(refuse_once) as uri:
        result = lightning_rl.fit(
            None, [f"tracking.uri={uri}"], resume=stopped.run_id, callbacks=log
        )
    run = open_client(direct).get_run(stopped.run_id)
    assert (result.run_id, result.env_steps, warnings()) == (stopped.run_id, 20, [])
    assert (run.info.status, run.data.metrics["mine"]) == ("FINISHED", 1)
    assert section(find_checkpoint(stopped.run_id, direct, "last"))["env_steps"] == 20


def test_a_name_that_databricks_would_refuse_is_answered_with_our_key(monkeypatch):
    requests = []

    def as_databricks(method, path, body):
        requests.append(path)
        if "get-by-name" in path:
            return 404, b'{"error_code": "RESOURCE_DOES_NOT_EXIST"}'
        error = {"error_code": "INVALID_PARAMETER_VALUE", "message": "must be an absolute path"}
        return 400, json.dumps(error).encode()

    with serving(as_databricks) as uri:
        monkeypatch.setenv("DATABRICKS_HOST", uri)
        monkeypatch.setenv("DATABRICKS_TOKEN", "unused")
        monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
        with pytest.raises(InputError, match=r"tracking\.experiment.*absolute path"):
            train(SHORT, tracking={"uri": "databricks"})
        assert requests == []
        with pytest.raises(InputError, match=r"tracking\.experiment.*absolute path"):
            train(SHORT, tracking={"uri": uri})
