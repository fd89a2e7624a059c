"""A run owns its folder, and going back in time forks it."""

import shutil
from pathlib import Path

import pytest
import pytorch_lightning as pl

import lightning_rl
from lightning_rl import InputError
from lightning_rl.data.checkpoint import SECTION, read_checkpoint, write_checkpoint
from lightning_rl.experiment.comparison.runs import read_runs
from lightning_rl.tracking import open_client, record
from tests.support.commands import Command, command
from tests.support.processes import Child
from tests.support.runs import RAW_UNITS, train
from tests.support.stores import contents, section, training_runs

SMALL = RAW_UNITS | {
    "total_steps": 200,
    "algorithm": {"name": "a2c", "rollout_steps": 5, "lr": 0.05},
    "network": {"hidden": [4]},
    "env": {"id": "tests.support.envs:Drift", "num_envs": 4},
    "eval": {"episodes": 2, "every_steps": 40},
}
TRACKED = {"tracking": {"enabled": True}}
ENDLESS = ["fit", "algorithm.name=a2c", "env.id=CartPole-v1", "total_steps=1e9", "eval.episodes=0"]


def early_and_whole(*configs):
    """A finished run, with a copy of its checkpoint at step 80 in `early.ckpt`."""
    stopped = train(SMALL, *configs, stop_at=60).result
    shutil.copy(stopped.last_checkpoint, "early.ckpt")
    return train(resume=stopped.last_checkpoint).result


@pytest.mark.parametrize("is_tracked", [True, False])
@pytest.mark.parametrize(("first", "then"), [(None, None), (None, "b"), ("a", "a"), ("a", "b")])
def test_an_earlier_checkpoint_forks_and_leaves_the_run_as_it_was(first, then, is_tracked, caplog):
    parent = early_and_whole({"tracking": {"enabled": is_tracked}, "checkpoint": {"dir": first}})
    before = contents(".", "*.ckpt")
    child = train(resume="early.ckpt", checkpoint={"dir": then}, algorithm={"lr": 0.01}).result
    assert contents(".", "*.ckpt").items() > before.items()
    assert "as a fork" in caplog.text
    parents, childs = (section(x.last_checkpoint)["run"] for x in (parent, child))
    assert childs["parent"] == {"key": parents["key"], "run_id": parent.run_id, "env_steps": 80}
    assert section(child.best_checkpoint)["run"]["key"] == childs["key"] != parents["key"]

    for run in (child, parent):  # each goes on as itself
        longer = train(resume=run.last_checkpoint, total_steps=240).result
        assert (longer.run_id, longer.last_checkpoint) == (run.run_id, run.last_checkpoint)


@pytest.mark.quick
def test_a_fork_names_its_parent_in_mlflow_and_its_curve_begins_with_the_parents():
    parent = early_and_whole(TRACKED)
    child = train(resume="early.ckpt", algorithm={"lr": 0.01}).result
    first, second = training_runs()
    assert [run.info.run_id for run in (first, second)] == [parent.run_id, child.run_id]
    tags = second.data.tags
    assert tags[record.FORKED_FROM_TAG] == tags["mlflow.parentRunId"] == parent.run_id
    assert (tags[record.FORKED_AT_TAG], second.data.params["algorithm.lr"]) == ("80", "0.01")
    assert not any(tag.startswith("resumed.") for tag in first.data.tags)
    curves, _ = read_runs(open_client(None), ["lightning_rl"], "eval/return_mean", "")
    assert curves[0].steps.tolist() == curves[1].steps.tolist()
    assert curves[0].values[0] == curves[1].values[0]


def test_a_branch_that_went_further_elsewhere_does_not_replace_the_run():
    train(SMALL, checkpoint={"dir": "saved"}, stop_at=60)
    shutil.move("saved", "away")
    shutil.copytree("away", "other")
    train(resume="other", checkpoint={"dir": "other"}, total_steps=400, algorithm={"lr": 0.01})
    train(resume="away", checkpoint={"dir": "away"})
    before = contents("away")
    train(resume="other", checkpoint={"dir": "away"}, total_steps=440)
    assert contents("away").items() > before.items()


@pytest.mark.parametrize(
    ("folder", "uri"), [(".", "sqlite:///db/mlflow.db"), ("work", "sqlite:///../db/mlflow.db")]
)
def test_a_copy_of_a_project_whose_store_is_elsewhere_in_it_writes_into_the_copy(
    folder, uri, tmp_path, monkeypatch
):
    (tmp_path / "original" / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "original" / folder)
    stopped = train(SMALL, TRACKED, tracking={"uri": uri}, stop_at=60).result
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    before = contents(tmp_path / "original")
    monkeypatch.chdir(tmp_path / "copy" / folder)
    resumed = lightning_rl.fit(overrides=[f"tracking.uri={uri}"], resume=stopped.run_id)
    new = train(SMALL, TRACKED, tracking={"uri": uri}).result
    assert resumed.run_id == stopped.run_id
    assert all(Path(x.last_checkpoint).is_relative_to(Path.cwd()) for x in (resumed, new))
    assert contents(tmp_path / "original") == before


def test_a_second_run_is_refused_while_the_first_has_yet_to_save():
    class SecondRun(pl.Callback):
        def on_train_start(self, trainer, algorithm):
            refused.append(command(*ENDLESS, "checkpoint.dir=saved"))

    refused = []
    train(SMALL, checkpoint={"dir": "saved"}, callbacks=[SecondRun()])
    assert refused[0].status == 2
    assert "another run is going on" in refused[0].stderr
    assert not Path("mlflow.db").exists()
    assert sorted(path.name for path in Path("saved").iterdir()) == ["best.ckpt", "last.ckpt"]


def test_a_second_resume_of_a_live_run_is_refused_and_touches_nothing(tmp_path, monkeypatch):
    def saved():
        return list(Path().glob("mlruns/*/*/artifacts/checkpoints/last.ckpt"))

    uri = f"sqlite:///{tmp_path}/mlflow.db"
    with Command(*ENDLESS, "checkpoint.every_steps=400", f"tracking.uri={uri}") as live:
        live.wait_for(saved)
        last, (run,) = saved()[0].resolve(), training_runs()
        copy = shutil.copy(last, tmp_path / "copy.ckpt")
        (being_written := last.with_name(".partial-0.ckpt")).touch()
        (tmp_path / "elsewhere").mkdir()
        for folder in (tmp_path, tmp_path / "elsewhere"):
            monkeypatch.chdir(folder)
            for reference in (last, copy, run.info.run_id):
                for more in ([], ["checkpoint.dir=new"]):
                    with pytest.raises(InputError, match="still going on"):
                        lightning_rl.fit(None, [f"tracking.uri={uri}", *more], resume=reference)
        assert being_written.exists()
        (after,) = training_runs(uri)
        assert after.info.status == "RUNNING"
        assert record.attempts(after.data.tags) == record.attempts(run.data.tags)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"activation": "relu"}),
        ({}, {"input_range": {"low": 0, "high": 2}}),
        ({"input_range": {"low": 0, "high": 1}}, {"input_range": {"low": 0, "high": 2}}),
        ({"kind": "spiking"}, {"spiking": {"reset": "subtract"}}),
    ],
    ids=str,
)
def test_a_network_of_the_same_shapes_and_another_meaning_is_refused(before, after):
    stopped = train(SMALL, network=before, stop_at=0).result
    with pytest.raises(InputError, match=rf"network\.{next(iter(after))}.* cannot change"):
        train(resume=stopped.last_checkpoint, network=after)


def test_the_best_is_chosen_afresh_on_another_env_and_the_old_one_is_kept():
    config = SMALL | {"env": {"id": "tests.support.envs:Probe", "kwargs": {"length": 9}}}
    first = train(config, TRACKED).result
    old = Path(first.best_checkpoint).read_bytes()
    poorer = {"env": {"kwargs": {"length": 2}}}
    poorest = {"env": {"kwargs": {"length": 1}}}
    untrained = train(poorer, resume=first.last_checkpoint).result
    assert (untrained.env_steps, untrained.eval_return_mean) == (200, 2)
    assert section(untrained.best_checkpoint)["config"]["env"]["kwargs"] == {"length": 2}
    best = train(poorest, resume=first.last_checkpoint, total_steps=280).result.best_checkpoint
    assert section(best)["metrics"]["eval/return_mean"] == 1
    assert Path(best).with_name("best-v1.ckpt").read_bytes() == old


def test_a_run_killed_between_writing_its_last_and_its_best_gets_that_best_back():
    class Stop(pl.Callback):
        def on_validation_start(self, trainer, algorithm):
            if algorithm.env_steps == 200:
                shutil.copy("saved/best.ckpt", "earlier.ckpt")

    ties = {"env": {"id": "tests.support.envs:Probe"}, "checkpoint": {"dir": "saved"}}
    train(SMALL, ties, callbacks=[Stop()])
    shutil.copy("earlier.ckpt", "saved/best.ckpt")
    assert section(train(resume="saved").result.best_checkpoint)["env_steps"] == 200


def test_checkpoints_of_the_first_release_fork_too():
    parent = early_and_whole(TRACKED)
    for path in (Path("early.ckpt"), Path(parent.last_checkpoint)):
        of_the_first_release(path, path)
    assert train(resume="early.ckpt").result.run_id != parent.run_id
    assert train(resume=parent.run_id, total_steps=240).result.run_id == parent.run_id


def of_the_first_release(source, target):
    checkpoint = read_checkpoint(source)
    run = checkpoint[SECTION]["run"]
    checkpoint[SECTION]["run"] = {"key": run["key"], "run_id": run["run_id"]}
    checkpoint[SECTION] |= {"format_version": 1, "evaluations": []}
    Path(target).parent.mkdir(exist_ok=True)
    write_checkpoint(checkpoint, Path(target))


def test_the_best_of_an_unrelated_run_of_the_first_release_is_kept():
    other, own = (train(SMALL, seed=seed, total_steps=40 * seed).result for seed in (1, 2))
    of_the_first_release(other.best_checkpoint, "shared/best.ckpt")
    for name in ("last", "best"):
        of_the_first_release(getattr(own, f"{name}_checkpoint"), f"own/{name}.ckpt")
    before = Path("shared/best.ckpt").read_bytes()
    train(resume="own/last.ckpt", total_steps=120, checkpoint={"dir": "shared"})
    assert before in [path.read_bytes() for path in Path("shared").rglob("*.ckpt")]


def test_a_branch_that_the_first_release_set_aside_goes_on_as_a_fork():
    whole = early_and_whole({"checkpoint": {"dir": "run"}})
    of_the_first_release(whole.last_checkpoint, "run/last-v1.ckpt")
    of_the_first_release("early.ckpt", "run/last.ckpt")
    before = Path("run/last.ckpt").read_bytes()
    train(resume="run/last-v1.ckpt", total_steps=240)
    assert Path("run/last.ckpt").read_bytes() == before


class FailsLate(pl.Callback):
    def on_fit_end(self, trainer, algorithm):
        if trainer.global_rank:
            raise ZeroDivisionError


def test_a_rank_that_fails_after_training_fails_the_run():
    callback = "trainer.callbacks=[{class_path: 'tests.training.test_run_folder:FailsLate'}]"
    short = ["total_steps=40", "tracking.enabled=false", "trainer.devices=2"]
    assert command(*ENDLESS, *short, callback).status == 1


def test_the_best_is_kept_by_a_resume_that_does_not_evaluate():
    first = train(SMALL, TRACKED, stop_at=100).result
    old = Path(first.best_checkpoint).read_bytes()
    resumed = train(resume=first.last_checkpoint, eval={"episodes": 0}).result
    assert Path(resumed.best_checkpoint).read_bytes() == old


def test_ranks_that_fit_starts_find_a_resumed_best_that_was_set_aside():
    first = train(SMALL, eval={"episodes": 1, "every_steps": 200}, trainer={"devices": 1}).result
    changes = {"eval": {"episodes": 2}, "total_steps": 240, "trainer": {"devices": 2}}
    best = first.best_checkpoint
    resumed = Child(lambda: train(changes, resume=best).result).result()
    assert (resumed.env_steps, resumed.best_checkpoint) == (240, best)
    assert section(Path(best).with_name("best-v1.ckpt"))["env_steps"] == 200


def test_resuming_a_finished_run_says_how_to_go_on(caplog):
    train(resume=train(SMALL).result.last_checkpoint)
    assert "had taken 200 steps already; raise total_steps" in caplog.text
