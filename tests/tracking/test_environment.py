"""What `mlflow run`, managed platforms and shared stores set up around a run."""

import shutil
import stat
from pathlib import Path

import pytest

from lightning_rl import InputError
from lightning_rl.tracking import find_checkpoint, open_client
from tests.support.processes import Child
from tests.support.runs import train
from tests.support.stores import training_runs

pytestmark = pytest.mark.quick

SHORT = {
    "total_steps": 20,
    "seed": 3,
    "algorithm": {"name": "a2c"},
    "env": {"id": "tests.support.envs:Probe", "num_envs": 2},
    "tracking": {"enabled": True},
}


def experiment_of(result):
    client = open_client(None)
    return client.get_experiment(client.get_run(result.run_id).info.experiment_id).name


def test_the_experiment_is_the_configs_or_else_that_of_mlflows_variables(monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", open_client(None).create_experiment("numbered"))
    assert experiment_of(train(SHORT).result) == "numbered"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "named")
    assert experiment_of(train(SHORT).result) == "named"
    assert experiment_of(train(SHORT, tracking={"experiment": "mine"}).result) == "mine"


@pytest.mark.parametrize("number", ["404", "not a number"])
def test_an_experiment_id_that_the_store_lacks_is_refused(number, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", number)
    with pytest.raises(InputError, match="MLFLOW_EXPERIMENT_ID"):
        train(SHORT)


def test_the_run_that_mlflow_made_is_used_once_and_below_the_config_and_a_resume(monkeypatch):
    earlier, client = train(SHORT).result, open_client(None)
    offered = client.create_run(client.create_experiment("platform")).info.run_id
    client.log_param(offered, "total_steps", "2e1")  # as `mlflow run` logs its arguments
    monkeypatch.setenv("MLFLOW_RUN_ID", offered)
    assert experiment_of(train(SHORT, tracking={"experiment": "mine"}).result) == "mine"
    assert train(resume=earlier.last_checkpoint, total_steps=30).result.run_id == earlier.run_id

    first, second = train(SHORT).result, train(SHORT).result
    run = client.get_run(offered)
    assert (first.run_id, run.info.status, run.data.params["seed"]) == (offered, "FINISHED", "3")
    assert "train/return" in run.data.metrics
    assert find_checkpoint(offered, None, "last") == Path(first.last_checkpoint)
    assert client.get_run(second.run_id).data.tags["mlflow.parentRunId"] == offered


@pytest.mark.parametrize(
    "uri",
    [
        "arn:aws:sagemaker:eu-west-1:000000000000:mlflow-tracking-server/Team",
        "azureml://region.invalid/mlflow/v1.0/subscriptions/0/workspaces/Team/",
    ],
    ids=["sagemaker", "azure"],
)
def test_a_plug_ins_uri_reaches_it_untouched_and_it_chooses_where_artifacts_go(uri, project):
    """The plug-in here keeps its runs in a local file, and contacts nobody."""
    open_client("sqlite:///theirs.db")

    def with_plug_in():
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
        from mlflow.tracking._tracking_service.utils import _tracking_store_registry

        def plug_in(store_uri, artifact_uri):
            given.add(store_uri)
            return SqlAlchemyStore(f"sqlite:///{project}/theirs.db", str(project / "bucket"))

        given = set()
        _tracking_store_registry.register(uri.partition(":")[0], plug_in)
        train(SHORT, tracking={"uri": uri})
        return given

    assert Child(with_plug_in).result() == {uri}
    assert [run.info.status for run in training_runs("sqlite:///theirs.db")] == ["FINISHED"]
    assert list(project.glob("bucket/*/*/artifacts/checkpoints/last.ckpt"))


def test_two_users_of_one_store_each_keep_their_artifacts_in_their_own_project(
    tmp_path, monkeypatch
):
    uri, results = f"sqlite:///{tmp_path}/shared/mlflow.db", {}
    for user in ("ann", "bob", "ann"):
        (tmp_path / user).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / user)
        results[train(SHORT, tracking={"uri": uri}).result.run_id] = user
    for run_id, user in results.items():
        assert find_checkpoint(run_id, uri, "last").is_relative_to(tmp_path / user)
        assert "config.yaml" in [file.path for file in open_client(uri).list_artifacts(run_id)]
    lock = tmp_path / "shared/mlflow.db.lock"
    assert not lock.exists() or lock.stat().st_mode & stat.S_IWOTH

    monkeypatch.chdir(shutil.move(tmp_path / "bob", tmp_path / "moved"))
    bobs = next(run_id for run_id, user in results.items() if user == "bob")
    assert find_checkpoint(bobs, uri, "last").is_relative_to(Path.cwd())
