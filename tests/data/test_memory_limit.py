from pathlib import Path

import pytest

from lightning_rl import InputError
from lightning_rl.data import memory
from tests.support.runs import train

pytestmark = pytest.mark.quick


@pytest.fixture
def cgroups(monkeypatch):
    def make(own, files):
        Path("own").write_text(own)
        for name, text in files.items():
            Path("cgroup", name).parent.mkdir(parents=True, exist_ok=True)
            Path("cgroup", name).write_text(f"{text}\n")
        monkeypatch.setattr(memory, "_OWN_CGROUPS", Path("own"))
        monkeypatch.setattr(memory, "_CGROUPS", Path("cgroup"))

    return make


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/\n", {"memory.max": 1000}),
        ("0::/job/step/task\n", {"job/memory.max": 1000, "job/step/task/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/unseen\n0::/\n", {"memory/memory.limit_in_bytes": 1000}),
        (
            "4:memory:/slurm/job\n",
            {"memory/memory.limit_in_bytes": 2**63, "memory/slurm/job/memory.limit_in_bytes": 1000},
        ),
    ],
    ids=["container", "job", "container, version 1", "job, version 1"],
)
def test_the_tightest_control_group_sets_the_limit(cgroups, own, files):
    cgroups(own, files)
    assert memory.memory_limit() == 1000


def test_buffers_that_fit_one_by_one_are_refused_if_the_machine_cannot_hold_them_all(cgroups):
    cgroups("0::/\n", {"memory.max": 10**9})
    config = {"algorithm": {"name": "dqn", "buffer_size": 30_000_000}, "env": "CartPole-v1"}
    with pytest.raises(InputError, match=r"needs 1\.\d GB over 4 ranks, and this machine has 1\.0"):
        train(config, trainer={"devices": 4})
