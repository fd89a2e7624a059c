"""Lightning's own callbacks, and the user's, in a run that is one long epoch."""

from pathlib import Path

import pytest
import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

import lightning_rl
from lightning_rl.algorithms import A2C
from lightning_rl.data.checkpoint import SECTION, read_checkpoint
from tests.support.envs import Probe
from tests.support.runs import train, train_on

EVAL = {"episodes": 2, "every_steps": 20}
CONSTANT = {
    "total_steps": 100,
    "algorithm": {"name": "a2c", "rollout_steps": 5},
    "env": {"id": "tests.support.envs:Probe", "num_envs": 2},
    "eval": EVAL,
}


def early_stopping():
    return EarlyStopping("eval/return_mean", mode="max", patience=2)


def fit_with_own_trainer(**arguments):
    algorithm = A2C({"id": Probe, "num_envs": 2}, 100, eval=EVAL, rollout_steps=5)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    pl.Trainer(accelerator="cpu", **quiet, **arguments).fit(algorithm)
    saved = Path("checkpoints").iterdir()
    return sorted(read_checkpoint(path)[SECTION]["env_steps"] for path in saved)


def test_early_stopping_counts_evaluations():
    assert train(CONSTANT, callbacks=[early_stopping()]).result.env_steps == 60


def test_a_stock_trainer_saves_and_stops_by_evaluations():
    callbacks = [early_stopping(), ModelCheckpoint(save_top_k=-1)]
    assert fit_with_own_trainer(callbacks=callbacks) == [20, 40, 60]


@pytest.mark.parametrize(
    ("limit", "steps"),
    [({"max_steps": 3}, 30), ({"limit_val_batches": 0}, 100), ({}, 100)],
    ids=str,
)
def test_a_stock_trainer_saves_the_end_of_the_run(limit, steps):
    assert fit_with_own_trainer(**limit) == [steps]


def test_float16_is_refused_on_a_stock_trainer_as_fit_refuses_it():
    with pytest.raises(lightning_rl.InputError, match="16-mixed is not supported"):
        fit_with_own_trainer(plugins=[pl.plugins.MixedPrecision("16-mixed", "cpu")])


def test_a_signal_before_the_first_evaluation_saves_despite_early_stopping():
    stopped = train(CONSTANT, callbacks=[early_stopping()], stop_at=0).result
    assert read_checkpoint(stopped.last_checkpoint)[SECTION]["env_steps"] == 10


@pytest.mark.parametrize(("hook", "steps"), [("on_train_batch_end", 10), ("on_validation_end", 20)])
def test_a_callback_that_stops_one_rank_stops_both(hook, steps):
    def stop(self, trainer, *args):
        trainer.should_stop = trainer.should_stop or trainer.is_global_zero

    callback = type("Stop", (pl.Callback,), {hook: stop})()
    runs = train_on(2, CONSTANT, callbacks=[callback])
    assert [run.result.env_steps for run in runs] == [steps, steps]


def test_what_the_other_ranks_would_lack_is_refused_before_they_start():
    two = {"trainer": {"devices": 2}}
    with pytest.raises(lightning_rl.InputError, match=r"EarlyStopping.*under trainer.callbacks"):
        train(CONSTANT, two, callbacks=[early_stopping()])
    with pytest.raises(lightning_rl.InputError, match=r"cannot import env\.id"):
        train(CONSTANT, two, env={"id": lambda: Probe()})


def test_a_resume_whose_time_is_used_up_says_so(caplog):
    first = train(CONSTANT, trainer={"max_time": {"seconds": 3600}}, stop_at=50).result
    spent = {"max_time": {"seconds": 1e-6}}
    assert train(resume=first.last_checkpoint, trainer=spent).result.env_steps == first.env_steps
    assert "nothing was trained" in caplog.text
