"""What Windows and macOS need, checked on any system. mypy finds calls that Windows lacks."""

import ast
import multiprocessing
import threading
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from lightning_rl import InputError, files
from lightning_rl.cli import _shared, main
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import inspect_env
from lightning_rl.envs.vectorize import make_training_envs
from lightning_rl.plugins import import_object
from lightning_rl.tracking.lock import is_locked, locked
from lightning_rl.tracking.uri import local_path, tracking_uri
from tests.support.runs import train

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parents[1]
OWN_ENV = """
import gymnasium as gym

class Level(int):
    pass

class Own(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    level = Level(7)

    def __init__(self, lock=None):
        pass

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(self.level), False, False, {}
"""


def uses_the_locales_encoding(node):
    match node:
        case ast.Call(keywords=keywords) if any(x.arg == "encoding" for x in keywords):
            return False
        case ast.Call(ast.Attribute(attr="read_text" | "open"), []):
            return True
        case ast.Call(ast.Attribute(attr="write_text"), [_]):
            return True
        case ast.Call(ast.Attribute(attr="open"), [ast.Constant(str(mode))]):
            return "b" not in mode
    return False


def test_every_text_file_has_a_stated_encoding():
    assert [
        f"{path.name}:{node.lineno}"
        for path in ROOT.glob("lightning_rl/**/*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if uses_the_locales_encoding(node)
    ] == []


@pytest.fixture
def spawned(monkeypatch):
    """Gives envs of a class from a file, which only this process has registered."""
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context("spawn").Process)
    monkeypatch.setattr("lightning_rl.plugins.imported_files", [])
    Path("own.py").write_text(OWN_ENV)
    spec = gym.envs.registration.EnvSpec("Own-v0", import_object(f"{Path.cwd() / 'own.py'}:Own"))
    monkeypatch.setitem(gym.registry, spec.id, spec)

    def make(id=spec.id, **kwargs):
        config = EnvConfig(id=id, kwargs=kwargs, vectorization="subprocess", workers=1)
        return closing(make_training_envs(config, inspect_env(config), 2))

    return make


def test_a_spawned_worker_knows_the_envs_and_files_that_its_parent_does(spawned):
    with spawned() as envs:
        envs.reset(0, range(2))
        assert envs.step(np.zeros((2, 1), np.int64)).reward.tolist() == [7, 7]


def test_an_env_that_cannot_reach_a_spawned_worker_is_refused(spawned):
    with pytest.raises(InputError, match=r"cannot be sent to a new process.*lock.*in_process"):
        spawned("own.py:Own", lock=threading.Lock())


def test_a_file_is_replaced_once_its_reader_has_closed_it():
    path = Path("last.ckpt")
    path.write_bytes(b"old")
    with path.open("rb") as reader:
        threading.Timer(0.2, reader.close).start()
        with files.atomic_write(path) as scratch:
            scratch.write_bytes(b"new")
    assert [x.read_bytes() for x in Path().iterdir()] == [b"new"]


def test_a_slow_reader_on_windows_does_not_hold_the_file_itself(monkeypatch):
    monkeypatch.setattr(files, "WINDOWS", True)
    Path("last.ckpt").write_bytes(b"old")
    with files.replaceable(Path("last.ckpt")) as copy:
        Path("last.ckpt").unlink()
        assert (copy.name, copy.read_bytes()) == ("last.ckpt", b"old")


def test_a_lock_excludes_others_and_leaves_no_file():
    path = Path("run/.lock")
    with locked(path):
        assert is_locked(path)
    assert not is_locked(path)
    assert not list(path.parent.iterdir())


def test_a_folder_is_found_from_its_uri_and_a_drive_is_no_server():
    folder = Path("données 100%").absolute()
    assert local_path(folder.as_uri()) == folder
    assert local_path("file://host/share/runs") == Path("//host/share/runs")
    with pytest.raises(InputError, match="use sqlite:///FILE"):
        tracking_uri(r"C:\runs\mlflow.db")


def test_a_suggested_command_is_quoted_for_windows(monkeypatch):
    monkeypatch.setattr(_shared, "WINDOWS", True)
    assert _shared.command_line(r"C:\a", r"C:\my runs").endswith(r' C:\a "C:\my runs"')


def test_what_windows_lacks_is_refused_by_name(monkeypatch, capsys):
    for module in ("envs.vectorize", "experiment.sweeping"):
        monkeypatch.setattr(f"lightning_rl.{module}.WINDOWS", True)
    assert main(["sweep", "--config", "ppo/cartpole", "--launcher", "slurm"]) == 2
    assert "SLURM does not run on Windows" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"step_timeout needs env.vectorization=subprocess"):
        train({"algorithm": "a2c", "env": {"id": "CartPole-v1", "step_timeout": 1}})
