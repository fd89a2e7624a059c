"""Lightning's Trainer arguments, callbacks and methods are obeyed, or refused with our setting."""

import logging
from datetime import timedelta
from pathlib import Path

import pytest
import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger

from lightning_rl import InputError
from lightning_rl.algorithms import A2C, PPO
from tests.support.envs import Probe
from tests.support.processes import Child
from tests.support.runs import train
from tests.support.stores import section

pytestmark = pytest.mark.quick

PROBE = {"id": Probe, "num_envs": 2}  # whose episodes have 3 steps, and a return of 3
SHORT = {"algorithm": "a2c", "env": PROBE, "total_steps": 100}


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return pl.Trainer(accelerator="cpu", **quiet | options)


def a2c(**arguments):
    """Ten rollouts of ten steps."""
    return A2C(PROBE, 100, **{"eval": {"episodes": 1}, "rollout_steps": 5} | arguments)


def saved_steps(folder="kept"):
    return sorted(int(path.stem.removeprefix("step=")) for path in Path(folder).iterdir())


@pytest.mark.parametrize("is_own_trainer", [False, True])
def test_model_checkpoint_saves_after_each_rollout_that_crosses_its_interval(is_own_trainer):
    keep = ModelCheckpoint("kept", "{step}", every_n_train_steps=10, save_top_k=-1)
    settings = {"rollout_steps": 4, "batch_size": 4, "epochs": 2}  # four optimiser steps a rollout
    if is_own_trainer:
        trainer(callbacks=[keep]).fit(PPO(PROBE, 104, eval={"episodes": 0}, **settings))
    else:
        train(SHORT, algorithm={"name": "ppo", **settings}, total_steps=104, callbacks=[keep])
    assert saved_steps() == [12, 20, 32, 40, 52]


def test_a_resume_keeps_to_the_same_intervals():
    def keep(folder):
        return [ModelCheckpoint(folder, "{step}", every_n_train_steps=3, save_top_k=-1)]

    trainer(callbacks=keep("first")).fit(a2c())
    trainer(callbacks=keep("kept")).fit(a2c(), ckpt_path="first/step=3.ckpt")
    assert saved_steps() == [6, 9]


@pytest.mark.parametrize(("seconds", "count"), [(1e-6, 10), (3600, 0)])
def test_model_checkpoint_saves_by_time(seconds, count):
    interval = timedelta(seconds=seconds)
    keep = ModelCheckpoint("kept", train_time_interval=interval, save_top_k=-1)
    trainer(callbacks=[keep]).fit(a2c())
    assert len(list(Path().glob("kept/*"))) == count


def test_callbacks_monitor_a_training_metric_from_its_first_report_on():
    """Evaluations come every 10 steps, and reports every 30."""
    stop = EarlyStopping("train/return", mode="max", patience=2)
    keep = ModelCheckpoint("kept", monitor="loss/value", save_top_k=-1)
    sections = {"eval": {"episodes": 1, "every_steps": 10}, "tracking": {"log_every_steps": 30}}
    run = train(SHORT, sections, algorithm={"rollout_steps": 5}, callbacks=[stop, keep])
    assert (run.result.env_steps, stop.best_score) == (50, 3)
    assert sorted(section(path)["env_steps"] for path in Path("kept").iterdir()) == [30, 40, 50]


def test_a_misspelt_monitor_is_still_refused_with_the_names():
    with pytest.raises(RuntimeError, match=r"train/reward.*train/return"):
        trainer(callbacks=[EarlyStopping("train/reward")]).fit(a2c())


def test_trainer_test_evaluates_the_module_or_its_best_checkpoint():
    own, model = trainer(callbacks=[ModelCheckpoint(monitor="eval/return_mean")]), a2c()
    assert own.test(model, verbose=False)[0]["eval/return_mean"] == 3
    own.fit(model)
    assert own.test(ckpt_path="best", verbose=False)[0]["eval/return_mean"] == 3


def test_log_every_n_steps_counts_rollouts_for_that_fit():
    model = a2c()
    trainer(logger=CSVLogger("logs"), log_every_n_steps=4).fit(model)
    header, *rows = Path("logs/lightning_logs/version_0/metrics.csv").read_text().splitlines()
    rows = [dict(zip(header.split(","), row.split(","), strict=True)) for row in rows]
    assert [row["step"] for row in rows if row["loss/value"]] == ["40", "80", "100"]
    assert model.steps.log_every_steps == 1


@pytest.mark.parametrize(
    ("options", "ours"),
    [
        ({"val_check_interval": 1}, "eval.every_steps"),
        ({"val_check_interval": 0.5}, "eval.every_steps"),
        ({"val_check_interval": "00:00:10:00"}, "eval.every_steps"),
        ({"check_val_every_n_epoch": 2}, "eval.every_steps"),
        ({"min_steps": 5}, "total_steps"),
        ({"min_epochs": 2}, "total_steps"),
        ({"overfit_batches": 1}, "total_steps"),
        ({"callbacks": [ModelCheckpoint(every_n_epochs=2)]}, "every_n_train_steps"),
    ],
)
def test_what_the_loop_cannot_obey_is_refused_with_the_way_out(options, ours):
    with pytest.raises(InputError, match=ours):
        trainer(**options).fit(a2c())


@pytest.mark.parametrize(
    ("options", "steps"),
    [({"fast_dev_run": True}, 10), ({"barebones": True}, 100), ({"max_epochs": 3}, 100)],
)
def test_other_trainer_arguments_are_obeyed(options, steps):
    pl.Trainer(accelerator="cpu", **options).fit(model := a2c())
    assert model.env_steps == steps


def test_a_dataloader_and_a_strategy_of_ones_own_are_refused_with_the_way_out():
    with pytest.raises(InputError, match="give the algorithm a dataset"):
        trainer().fit(a2c(), [1, 2])
    with pytest.raises(InputError, match=r"trainer\.timeout_seconds"):
        train(SHORT, trainer={"strategy": {"class_path": "DDPStrategy"}})


def test_tensorboard_is_given_the_config_before_it_writes_its_file():
    trainer(logger=TensorBoardLogger("logs")).fit(a2c())
    assert "env.num_envs: '2'" in Path("logs/lightning_logs/version_0/hparams.yaml").read_text()


def test_a_profiler_is_a_plug_in_or_a_name_and_its_report_is_shown(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pytorch_lightning"), "propagate", True)
    train(SHORT, trainer={"profiler": "simple"})
    assert "run_training_batch" in caplog.text
    path, where = "pytorch_lightning.profilers.SimpleProfiler", {"dirpath": ".", "filename": "mine"}
    train(SHORT, trainer={"profiler": {"class_path": path, "init_args": where}})
    assert "run_training_batch" in Path("fit-mine.txt").read_text()
    with pytest.raises(InputError, match="not a Lightning profiler"):
        train(SHORT, trainer={"profiler": "builtins.dict"})


@pytest.mark.posix
def test_the_parent_of_spawned_ranks_learns_where_the_run_ended():
    def fit():
        trainer(strategy="ddp_fork", devices=2).fit(model := a2c())
        return model.env_steps, model.latest["eval/return_mean"], model.state_dict()._metadata[""]

    assert Child(fit).result() == (100, 3, {"version": 1})
