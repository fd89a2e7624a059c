"""Loggers beside MLflow, the table of episodes, and default run names."""

import re
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest
import pytorch_lightning as pl

from lightning_rl import InputError
from lightning_rl.config import read_config
from lightning_rl.experiment.naming import default_run_name
from tests.support.envs import Drift, Probe
from tests.support.runs import train, train_on

SHORT = {"algorithm": "a2c", "env": {"id": Probe, "num_envs": 4}, "total_steps": 120}
OFTEN = {"tracking": {"log_every_steps": 40}, "eval": {"episodes": 2, "every_steps": 60}}


def test_loggers_get_the_config_and_each_metric_as_it_comes():
    class Peek(pl.Callback):
        def on_validation_end(self, trainer, algorithm):
            (path,) = Path("logs/csv").glob("*/version_0/metrics.csv")
            assert pd.read_csv(path)["step"].max() == algorithm.env_steps

    own = {"class_path": "pytorch_lightning.loggers.CSVLogger", "init_args": {"save_dir": "own"}}
    train(SHORT, OFTEN, trainer={"logger": ["tensorboard", "csv", own]}, callbacks=[Peek()])
    table = pd.read_csv("own/lightning_logs/version_0/metrics.csv").set_index("step")
    assert table["eval/return_mean"].dropna().to_dict() == {60: 3, 120: 3}
    assert "algorithm.name: a2c" in Path("own/lightning_logs/version_0/hparams.yaml").read_text()
    (events,) = Path("logs/tensorboard").glob("*/version_0/events.*")
    assert b"eval/return_mean" in events.read_bytes()


@pytest.mark.parametrize(
    ("logger", "message"),
    [
        ("tensorbord", "did you mean 'tensorboard'"),
        ("builtins.dict", "not a Lightning logger"),
        (False, "tracking.enabled"),
    ],
)
def test_what_is_not_a_logger_is_refused(logger, message):
    with pytest.raises(InputError, match=message):
        train(SHORT, trainer={"logger": logger})


def episodes(run):
    return pd.read_csv(Path(run.result.last_checkpoint).with_name("episodes.csv"))


def test_the_table_has_every_episode_of_every_rank():
    run = train_on(2, SHORT, OFTEN, tracking={"episodes_csv": True})[0]
    table = episodes(run)
    assert table["phase"].value_counts().to_dict() == {"train": 120 // 3, "eval": 4}
    assert set(table["env"]) == {0, 1, 2, 3}
    assert set(table["return"]) == set(table["length"]) == {3}


class Late(Drift):
    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"episode_metrics": {"long": self.t} if self.t > 12 else {}}


def test_a_resumed_runs_table_is_that_of_an_unbroken_one():
    config = [SHORT, OFTEN, {"env.id": Late, "total_steps": 400, "tracking.episodes_csv": True}]
    whole, stopped = episodes(train(*config)), train(*config, stop_at=140)  # between evaluations
    with Path(stopped.result.last_checkpoint).with_name("episodes.csv").open("a") as file:
        file.write("200,train,0,1.0,1,\n24")  # as if it had gone on, and been killed
    resumed = episodes(train(resume=stopped.result.last_checkpoint))
    # Stopping reports its episodes early.
    tables = [
        x.drop(columns="env_steps").sort_values("phase", kind="stable") for x in (resumed, whole)
    ]
    pd.testing.assert_frame_equal(*(table.reset_index(drop=True) for table in tables))
    assert whole["long"].dropna().tolist() == whole["length"][whole["length"] > 12].tolist() != []


def test_default_names_tell_runs_apart_and_keep_secrets(monkeypatch):
    def name(source, *overrides):
        return default_run_name(read_config([source], overrides).resolve())

    monkeypatch.setenv("TOKEN", "hunter2")
    pattern = r"ppo-CartPole-v1-seed2 cartpole lr=0\.001 [0-9a-f]{4}"
    assert " eval.wind=5 " in name("ppo/cartpole", "eval.env.kwargs.wind=5")
    assert re.fullmatch(pattern, name("ppo/cartpole", "algorithm.lr=1e-3", "seed=2"))
    assert " gamma=0.5 " in name({"algorithm": {"name": "ppo", "gamma": 0.5}, "env": "A-v0"})
    assert len({name("ppo/cartpole") for _ in range(4)}) > 1
    assert "hunter2" not in name("ppo/cartpole", "env.kwargs.key=${oc.env:TOKEN}")


@pytest.mark.parametrize(
    ("override", "word"),
    [
        ("network.hidden=[32, 32]", r"hidden=\[32,32\]"),
        ("algorithm.bonus=rnd", "bonus=rnd"),
        ("env.wrappers=[gymnasium.wrappers.ClipReward]", r"wrappers=\[ClipReward\]"),
        (
            "env.wrappers=[{class_path: gymnasium.wrappers.ClipReward, "
            "init_args: {max_reward: 1}}]",
            r"wrappers=\[ClipReward\(max_reward=1\)\]",
        ),
        (f"network.hidden={[1024] * 9}", r"hidden=\[1024,\.\.\.\]~\w{4}"),
        (f"env.kwargs.map=/{'folder/' * 9}maze.txt", r"map=maze\.txt"),
    ],
)
def test_a_default_name_has_whole_words_of_a_long_value(override, word):
    name = default_run_name(read_config(["ppo/cartpole"], [override]).resolve())
    assert any(re.fullmatch(word, each) for each in name.split()), name


def test_a_metric_with_a_columns_name_gets_a_column_of_its_own():
    class Phases(gym.Wrapper):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, info | {"phase": 7}

    env = {"id": "CartPole-v1", "wrappers": [Phases], "info_keys": ["phase"]}
    run = train(algorithm="a2c", env=env, total_steps=400, tracking={"episodes_csv": True})
    table = episodes(run)
    assert (set(table["phase"]), set(table["info/phase"])) == ({"train"}, {7})
