import os
import random
import tempfile
import zipfile
from pathlib import Path

import psutil
import pytest
import pytorch_lightning as pl
import torch

import lightning_rl
from lightning_rl.data import incremental
from lightning_rl.data.checkpoint import write_checkpoint
from lightning_rl.data.replay import blocks
from lightning_rl.system import can_detect_readers
from tests.support.runs import differing

pytestmark = [
    pytest.mark.quick,
    pytest.mark.skipif(
        not can_detect_readers(Path(tempfile.gettempdir(), "x")), reason="whole files"
    ),
]
LAST, BEST = Path("last.ckpt"), Path("best.ckpt")


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(incremental, "LARGE_BYTES", 0)


def save(contents):
    write_checkpoint(contents, LAST, recycle=True)


def bytes_written():
    return psutil.Process().io_counters().write_chars


@pytest.mark.parametrize("seed", range(4))
def test_any_history_of_saves_and_copies_loads_as_it_was_saved(seed):
    draw, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    tensors, largest = {}, 0
    for step in range(30):
        for name in draw.sample("abcdefgh", 3):
            size, dtype = draw.choice([0, 1, 63, 64, 5000]), draw.choice([torch.float, torch.uint8])
            tensors[name] = torch.randint(draw.choice([1, 9]), (size,), generator=generator).to(
                dtype
            )
        tensors.pop(draw.choice("abcdefgh"), None)
        save(tensors | {"step": torch.tensor(step)})
        paths = [LAST]
        if draw.random() < 0.3:
            incremental.copy_incrementally(LAST, BEST)
            paths.append(BEST)
        for path in paths:
            assert zipfile.ZipFile(path).testzip() is None
            loaded = torch.load(path, mmap=draw.random() < 0.5)
            assert loaded.pop("step") == step
            assert differing(loaded, tensors) == []
            assert all(x.data_ptr() % 64 == 0 for x in loaded.values())
        del loaded
        largest = max(largest, sum(x.nbytes for x in tensors.values()))
        assert LAST.stat().st_size < 1.5 * largest + 10_000


def test_tensors_share_memory_after_loading_only_if_they_did_before():
    whole = torch.zeros(4, dtype=torch.bfloat16)
    for _ in range(3):
        save({"whole": whole, "view": whole[2:], "equal": whole.clone()})
    loaded = torch.load(LAST)
    loaded["whole"] += 1
    assert (loaded["view"].tolist(), loaded["equal"].tolist()) == ([1, 1], [0, 0, 0, 0])


@pytest.mark.parametrize("holder", ["open", "mapped", "linked"])
def test_a_replaced_checkpoint_stays_as_it_was_for_whoever_holds_it(holder):
    for value in range(3):
        save(torch.full((1000,), value))
    if holder == "mapped":
        held = torch.load(LAST, mmap=True)
    elif holder == "linked":
        os.link(LAST, "backup.ckpt")
    with LAST.open("rb") if holder == "open" else Path(os.devnull).open("rb") as file:
        for value in range(3, 7):
            save(torch.full((1000,), value))
        if holder != "mapped":
            held = torch.load(file if holder == "open" else "backup.ckpt")
    assert held.unique().tolist() == [2]
    assert torch.load(LAST).unique().tolist() == [6]


def test_a_file_is_not_changed_while_a_power_cut_could_bring_back_its_old_name(monkeypatch):
    named_on_disk, changed = set(), []
    fsync, update = os.fsync, incremental._update

    def note_names():
        named_on_disk.update(path.stat().st_ino for path in (LAST, BEST) if path.exists())

    def recording_fsync(descriptor):
        fsync(descriptor)
        if os.path.samestat(os.fstat(descriptor), Path.cwd().stat()):
            named_on_disk.clear()
            note_names()

    def recording_update(path, entries):
        changed.append(path.stat().st_ino in named_on_disk)
        update(path, entries)

    monkeypatch.setattr(os, "fsync", recording_fsync)
    monkeypatch.setattr(incremental, "_update", recording_update)
    for value in range(3):
        save(torch.full((1000,), value))
        note_names()  # the system may write the folder at any time
        incremental.copy_incrementally(LAST, BEST)
    assert changed == [False] * 3


def test_damage_in_a_file_from_elsewhere_does_not_spread_to_later_saves():
    unchanged = torch.full((1000,), 7, dtype=torch.uint8)
    for _ in range(3):
        save(unchanged)
    Path("sent.ckpt").write_bytes(LAST.read_bytes().replace(bytes([7] * 1000), bytes(1000)))
    Path("sent.ckpt").replace(BEST)
    incremental.copy_incrementally(LAST, BEST)
    for _ in range(3):
        save(unchanged)
        assert torch.load(LAST).equal(unchanged)


def test_no_file_is_reused_on_a_disk_that_other_machines_may_read(monkeypatch):
    shared = psutil.disk_partitions(all=True)[0]._replace(
        mountpoint=str(Path.cwd()), fstype="lustre"
    )
    mounts = [*psutil.disk_partitions(all=True), shared]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    for value in range(3):
        save(torch.tensor(value))
    assert list(Path().iterdir()) == [LAST]


def test_a_run_writes_its_replay_buffer_a_few_times_and_resumes_from_the_file_alone(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 2**13)
    config = {
        "algorithm": {"name": "dqn", "learning_starts": 38_000, "rollout_steps": 8},
        "env": {"id": "lightning_rl/TorchCartPole-v0", "num_envs": 125},
        "network.hidden": [4],
        "eval.episodes": 0,
        "tracking.enabled": False,
        "total_steps": 40_000,
    }

    class Meter(pl.Callback):
        def on_train_batch_start(self, trainer, module, *args):
            if module.env_steps == 30_000:
                self.before = bytes_written()
            if module.env_steps == 39_000:
                self.written = bytes_written() - self.before
                Path("copy.ckpt").write_bytes(Path("whole/last.ckpt").read_bytes())

    meter = Meter()
    saves = ["checkpoint.dir=whole", "checkpoint.every_steps=1000"]
    whole = lightning_rl.fit(config, saves, callbacks=[meter])
    assert meter.written < 9 * Path("copy.ckpt").stat().st_size / 3
    assert [x.name for x in Path("whole").glob(".partial*")] == []
    resumed = lightning_rl.fit(None, ["checkpoint.dir=resumed"], resume="copy.ckpt")
    ours, theirs = (torch.load(x.last_checkpoint)["state_dict"] for x in (whole, resumed))
    assert differing(ours, theirs) == []
