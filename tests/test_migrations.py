"""Stored data of an earlier format is upgraded as it is read, and other files are refused."""

import copy
import shutil
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

import lightning_rl
from lightning_rl import InputError, migrations
from lightning_rl.algorithms import DQN
from lightning_rl.config import read_config
from lightning_rl.data.checkpoint import SECTION, read_checkpoint
from lightning_rl.migrations import earlier_defaults
from lightning_rl.nn.encoders import ConvEncoder
from tests.support.runs import train

pytestmark = pytest.mark.quick

FORMAT_1 = Path(__file__).parent / "released" / "format_1"


@pytest.mark.parametrize("name", ["a2c", "dqn", "federated", "pico", "branching_dqn", "mappo"])
def test_an_upgraded_checkpoint_has_the_fields_and_config_keys_of_a_new_one(name):
    def keys(value, prefix=""):
        if not isinstance(value, dict):
            return {prefix}
        return {prefix}.union(*(keys(x, f"{prefix}.{key}") for key, x in value.items()))

    old = read_checkpoint(FORMAT_1 / f"{name}.ckpt")[SECTION]
    resumed = train(resume=shutil.copy(FORMAT_1 / f"{name}.ckpt", "."))
    new = torch.load(resumed.result.last_checkpoint)[SECTION]
    assert old["format_version"] == new["format_version"] == 2
    assert old.keys() - {"unmatched_optimizer"} == new.keys()
    for section in ("algorithm", "network", "env", "eval"):
        assert keys(old["config"][section]) == keys(new["config"][section])


def test_an_actor_that_read_a_single_envs_critic_part_keeps_it():
    checkpoint = torch.load(FORMAT_1 / "a2c.ckpt")
    policy = checkpoint[SECTION]["policy"]
    parts = [[key, policy["observation_space"]] for key in ("critic", "policy")]
    policy["observation_space"] = {"type": "Dict", "spaces": parts}
    migrations.upgrade_checkpoint(checkpoint)
    assert checkpoint[SECTION]["config"]["env"]["observation_keys"] == ["critic", "policy"]


def test_a_users_own_algorithm_gains_no_keys_of_ours():
    settings = {"class_path": "mine.py:Mine", "buffer_size": 10, "variant": "a", "gae_lambda": 1}
    config = {"seed": 0, "algorithm": copy.deepcopy(settings)}
    migrations.upgrade_config(config)
    assert config["algorithm"] == settings


def test_an_old_checkpoint_resumes_under_the_users_own_trainer():
    path = FORMAT_1 / "own_trainer.ckpt"
    loaded = DQN.load_from_checkpoint(path)
    assert 0 < loaded.env_steps < 256
    config = loaded.get_config()
    del config["algorithm"]["class_path"]
    model = DQN(**config.pop("algorithm"), **config)
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    pl.Trainer(accelerator="cpu", **options).fit(model, ckpt_path=path)
    assert model.env_steps == 256
    assert model.global_step > torch.load(path)["global_step"]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda section: section.update(format_version=3), "has format version 3.*upgrade"),
        (lambda section: section.update(format_version="1"), "is not a lightning_rl checkpoint"),
        (lambda section: section.pop("config"), "is damaged"),
        (lambda section: section["policy"].pop("network"), "is damaged"),
        (lambda section: section.update(local={"ranks": 1}), "is damaged"),
        (lambda section: section.update(format_version=2), "is damaged: it has no settings"),
    ],
)
def test_a_newer_or_damaged_checkpoint_gets_one_error(damage, problem):
    checkpoint = torch.load(FORMAT_1 / "dqn.ckpt")
    damage(checkpoint[SECTION])
    torch.save(checkpoint, "bad.ckpt")
    for read in (lightning_rl.load, DQN.load_from_checkpoint, lambda x: train(resume=x)):
        with pytest.raises(InputError, match=rf"bad\.ckpt {problem}"):
            read("bad.ckpt")


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [
        ({"name": "ppo", "epochs": 10}, {"algorithm.lr": 3e-4, "algorithm.batch_size": 256}),
        ({"name": "mappo"}, {}),
        ({"name": "bc"}, {"algorithm.lr": 3e-3}),
        ({"name": "pqn"}, {"algorithm.joint_actions": False, "network.cnn_layer_norm": True}),
    ],
)
def test_a_sweep_knows_the_earlier_defaults_of_each_algorithm(algorithm, expected):
    dataset = {"dataset": "played"} if algorithm["name"] == "bc" else {}
    config = read_config([{"algorithm": algorithm, "env": "CartPole-v1", **dataset}]).resolve()
    found = earlier_defaults(config.stored, config.layers.values)
    assert found == {"eval.greedy": True, "network.cnn_layer_norm": False} | expected


@pytest.mark.parametrize(("name", "expected"), [("pqn", True), ("dqn", False)])
def test_only_the_cnn_of_pqn_followed_layer_norm_in_format_1(name, expected):
    checkpoint = torch.load(FORMAT_1 / f"{name}.ckpt")
    networks = [checkpoint[SECTION][x]["network"] for x in ("config", "policy")]
    for network in networks:
        network["layer_norm"] = True
    earlier = copy.deepcopy(checkpoint[SECTION]["config"])
    migrations.upgrade_checkpoint(checkpoint)
    assert [x["cnn_layer_norm"] for x in networks] == [expected, expected]
    hashed = migrations.without_added_keys(checkpoint[SECTION]["config"])
    assert hashed["network"].keys() == earlier["network"].keys()


def test_a_small_cnn_that_was_trained_without_layer_norm_goes_on_without():
    config = {"algorithm": {"name": "a2c"}, "env": "minigrid:MiniGrid-Empty-5x5-v0"}
    old = train(config, total_steps=40, network={"cnn_layer_norm": False})
    path = old.result.last_checkpoint
    runs = train(config, total_steps=40), train(config, total_steps=40, init_from=path)
    encoders = (x for run in runs for x in run.agent.policy.modules() if isinstance(x, ConvEncoder))
    assert [x.layer_norm for x in encoders] == [True, False]
