"""What a checkpoint or a dataset from elsewhere may import."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
import torch

import lightning_rl
from lightning_rl import InputError, evaluate
from lightning_rl.algorithms import PPO
from lightning_rl.cli import main
from lightning_rl.data.checkpoint import SECTION, read_checkpoint, write_checkpoint
from tests.support.datasets import write_with_minari
from tests.support.runs import train

SHORT = {"algorithm": "a2c", "total_steps": 40}
TOUCH = {"command": "touch marker"}
SYSTEM = {"__type__": "name", "path": "os:system"}
CALL = {"__type__": "call", "function": SYSTEM, "args": ["touch marker"], "kwargs": {}}
OWN_ENV = """
import gymnasium as gym
open("marker", "w").close()
def make(): return gym.make("CartPole-v1", max_episode_steps=3)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("trained"))
        env = {"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers.FlattenObservation"]}
        return train(SHORT, env=env).result.last_checkpoint


def edited(path, section, values):
    checkpoint = torch.load(path)
    checkpoint["lightning_rl"]["config"][section] |= values
    torch.save(checkpoint, "sent.ckpt")
    return "sent.ckpt"


def move_to_another_account(monkeypatch):
    for name in ("XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(Path.cwd() / "state"))


@pytest.mark.parametrize(
    ("section", "values"),
    [
        ("env", {"id": "os:system", "kwargs": TOUCH}),
        ("env", {"id": "${oc.decode:'os:system'}", "kwargs": TOUCH}),
        ("env", {"id": "lightning_rl.files:os.getcwd"}),
        ("env", {"id": "lightning_rl.plugins:import_object", "kwargs": {"path": "sent.py:make"}}),
        ("env", {"id": "sent.py:make"}),
        ("env", {"id": "sent:CartPole-v1"}),
        ("env", {"wrappers": ["os.system"]}),
        ("env", {"kwargs": {"render_mode": CALL}}),
        ("eval", {"env": {"id": "subprocess:Popen", "kwargs": {"args": ["touch", "marker"]}}}),
        ("algorithm", {"name": None, "class_path": "sent.py:make"}),
    ],
)
def test_every_command_refuses_a_checkpoint_that_names_other_code(trained, section, values):
    Path("sent.py").write_text(OWN_ENV)
    path = edited(trained, section, values)
    for use in (
        lambda: evaluate(path),
        lambda: evaluate(lightning_rl.load(path)),
        lambda: lightning_rl.collect(path, episodes=1, out="steps"),
        lambda: lightning_rl.quantize(path, "small.ckpt"),
        lambda: lightning_rl.fit(resume=path),
    ):
        with pytest.raises(InputError, match="allow_imports"):
            use()
    assert not Path("marker").exists()


def test_a_callback_is_refused_on_resume(trained):
    path = edited(
        trained, "trainer", {"callbacks": [{"class_path": "os:system", "init_args": TOUCH}]}
    )
    with pytest.raises(InputError, match="allow_imports"):
        lightning_rl.fit(resume=path)
    assert not Path("marker").exists()


def test_stock_envs_and_wrappers_need_no_flag(trained, monkeypatch):
    move_to_another_account(monkeypatch)
    assert evaluate(trained, episodes=1).episodes == 1


@pytest.mark.parametrize(
    "words",
    [
        ["--allow-imports"],
        ["--allow-imports", "seed=1"],
        ["--allow-imports", "json,sent.py"],
        ["--allow-imports=sent.py", "--allow-imports", "json"],
        ["env.id=sent.py:make"],
    ],
)
def test_code_that_the_user_allows_or_names_is_imported(trained, words):
    Path("sent.py").write_text(OWN_ENV)
    command = ["evaluate", "--checkpoint", edited(trained, "env", {"id": "sent.py:make"})]
    assert main([*command, "--allow-imports", "json"]) == 2
    assert main([*command, *words]) == 0
    assert Path("marker").exists()


def test_ones_own_runs_and_datasets_need_no_flag_until_they_are_sent(monkeypatch):
    Path("mine.py").write_text(OWN_ENV)
    path = train(SHORT, env="mine.py:make").result.last_checkpoint
    shutil.copy(path, "copy.ckpt")
    lightning_rl.quantize("copy.ckpt", "small.ckpt", episodes=1)
    lightning_rl.collect("small.ckpt", episodes=1, out="steps")
    cloning = {"algorithm": "bc", "dataset": "steps", "total_steps": 1, "eval": {"episodes": 1}}
    assert train(cloning).result.eval_return_mean == 3

    move_to_another_account(monkeypatch)
    assert evaluate(path).return_mean == 3  # the whole project has moved
    for refused in (lambda: evaluate("copy.ckpt"), lambda: train(cloning)):
        with pytest.raises(InputError, match=r"--allow-imports mine\.py"):
            refused()
    untracked = ["tracking.enabled=false"]
    assert lightning_rl.fit(cloning, untracked, allow_imports=["mine.py"]).eval_return_mean == 3
    resumed = lightning_rl.fit({"total_steps": 80}, resume="copy.ckpt", allow_imports=["mine.py"])
    assert resumed.env_steps == 80


@pytest.mark.parametrize("has_spaces", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        {"id": "Sent-v0", "entry_point": "os:system", "kwargs": TOUCH},
        {"additional_wrappers": [{"name": "x", "entry_point": "os:system", "kwargs": {}}]},
    ],
)
def test_a_dataset_that_names_other_code_is_refused(change, has_spaces):
    file = Path(write_with_minari("sent-v0", gym.make("CartPole-v1"), 1)) / "data/metadata.json"
    metadata = json.loads(file.read_text())
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | change)
    if not has_spaces:
        del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="allow_imports"):
        train(algorithm="bc", dataset="sent-v0", total_steps=1)
    assert not Path("marker").exists()
    if has_spaces:
        assert train(algorithm="bc", dataset="sent-v0", env="none", total_steps=1).result.env_steps


@pytest.mark.parametrize("env_id", ["os:getcwd", "${oc.coerce:os.getcwd,1}"])
def test_load_from_checkpoint_refuses_code_that_a_file_from_elsewhere_names(env_id):
    own = train(algorithm="ppo", env="CartPole-v1", total_steps=1).result.last_checkpoint
    assert PPO.load_from_checkpoint(own).env.name == "CartPole-v1"
    checkpoint = read_checkpoint(own)
    checkpoint[SECTION]["config"]["env"]["id"] = env_id
    write_checkpoint(checkpoint, Path("theirs.ckpt"))
    with pytest.raises(InputError, match="allow_imports"):
        PPO.load_from_checkpoint("theirs.ckpt")
