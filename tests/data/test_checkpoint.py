import random
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import lightning_rl
from lightning_rl.data.checkpoint import SECTION, read_checkpoint, write_checkpoint
from lightning_rl.errors import InputError, RunError
from lightning_rl.migrations import FORMAT_VERSION
from tests.support.processes import Child
from tests.support.runs import differing, train

pytestmark = pytest.mark.quick

CONFIG = {"total_steps": 1, "algorithm": {"name": "a2c"}, "env": "CartPole-v1"}
OWN_NETWORK = """
import pathlib, torch
pathlib.Path("imported").touch()
def body(inputs, width):
    return torch.nn.Linear(inputs, width)
"""


@pytest.fixture
def path():
    return Path(train(CONFIG).result.last_checkpoint)


def test_a_checkpoint_has_a_version_and_loads_with_weights_only(path):
    assert torch.load(path, weights_only=True)[SECTION]["format_version"] == FORMAT_VERSION


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_called_truncated(path, kept):
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        lightning_rl.load(path)


def test_a_changed_weight_is_noticed(path):
    weights = read_checkpoint(path)["state_dict"]["policy.actor.layers.0.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, weights[::-1]))
    with pytest.raises(InputError, match="damaged"):
        lightning_rl.load(path)


def test_damage_to_the_archive_itself_is_refused_or_harmless(path):
    whole, expected = path.read_bytes(), dict(read_checkpoint(path)["state_dict"])
    directory, draw, refused = whole.index(b"PK\x01\x02"), random.Random(0), 0
    for place in [*range(40), *range(directory, directory + 46), *range(-98, 0)]:
        damaged = bytearray(whole)
        damaged[place] ^= draw.choice([1, 8, 12, 14, 128])
        Path("damaged.ckpt").write_bytes(damaged)
        try:
            assert differing(dict(read_checkpoint("damaged.ckpt")["state_dict"]), expected) == []
        except InputError:
            refused += 1
    assert refused > 40


@pytest.mark.parametrize("field", ["policy", "config", "env_steps", "metrics"])
def test_a_checkpoint_that_lacks_a_field_is_called_damaged(path, field):
    checkpoint = read_checkpoint(path)
    del checkpoint[SECTION][field]
    write_checkpoint(checkpoint, path)
    with pytest.raises(InputError, match="damaged"):
        lightning_rl.fit(resume=path)


@pytest.mark.parametrize("content", [{"state_dict": {}}, [1], Path("an object")], ids=str)
def test_a_foreign_file_is_refused(content):
    torch.save(content, "other.ckpt")
    with pytest.raises(InputError, match="not a lightning_rl checkpoint"):
        lightning_rl.load("other.ckpt")


def test_a_newer_format_asks_for_an_upgrade(path):
    torch.save({SECTION: {"format_version": FORMAT_VERSION + 1}}, path)
    with pytest.raises(InputError, match="upgrade"):
        lightning_rl.load(path)


def test_load_imports_the_users_code_only_when_allowed():
    Path("own_network.py").write_text(OWN_NETWORK)
    network = {"class_path": "own_network.py:body", "init_args": {"width": 3}}
    path = Child(lambda: train(CONFIG, network=network).result.last_checkpoint).result()
    Path("imported").unlink()
    with pytest.raises(InputError, match="allow_imports"):
        lightning_rl.load(path)
    assert not Path("imported").exists()
    assert lightning_rl.load(path, allow_imports=["own_network.py"]).act([0, 0, 0, 0]) in (0, 1)


@pytest.mark.posix
def test_a_write_that_runs_out_of_room_leaves_the_previous_checkpoint(path):
    before = path.read_bytes()

    def write_with_little_room():
        import resource

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        with pytest.raises(RunError, match=r"cannot write .*last\.ckpt: File too large"):
            write_checkpoint(read_checkpoint(path), path)

    Child(write_with_little_room).result()
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_what_could_not_be_read_back_does_not_replace_a_good_checkpoint(path):
    checkpoint = read_checkpoint(path)
    checkpoint[SECTION]["counts"] = np.zeros(3)
    with pytest.raises(RunError, match=r"cannot hold .*numpy"):
        write_checkpoint(checkpoint, path)
    assert "counts" not in read_checkpoint(path)[SECTION]
