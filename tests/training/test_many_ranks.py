"""More than two ranks, where the order of a sum begins to matter, and their memory."""

import re
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

from tests.support.launchers import launch
from tests.support.runs import differing, train
from tests.support.stores import section

ALGORITHMS = [
    {"name": "ppo", "rollout_steps": 4, "batch_size": 24, "epochs": 2},
    {"name": "dqn", "rollout_steps": 2, "batch_size": 24, "learning_starts": 48},
]


@pytest.mark.parametrize("size", [3, 4])
def test_resume_is_bit_identical_whether_we_or_ddp_average_the_gradients(size):
    shared = {
        "total_steps": 288,
        "env": {"id": "tests.support.envs:Drift", "num_envs": 12},
        "network": {"normalize_observations": True},
        "trainer": {"devices": size},
    }

    def one_rank(rank):
        differences = {}
        for algorithm in ALGORITHMS:
            for fast_path in (True, False):
                name = f"{algorithm['name']}, fast_path={fast_path}"
                config = shared | {"algorithm": algorithm, "fast_path": fast_path}
                whole = train(config)
                assert differing(whole.weights, whole.initial)
                train(config, checkpoint={"dir": name}, stop_at=96)
                if names := differing(train(resume=name).weights, whole.weights):
                    differences[name] = names
        return differences

    assert launch(size, one_rank) == [{}] * size


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


class MeasureTheSave(pl.Callback):
    def on_train_end(self, trainer, algorithm):
        self.share = algorithm.replay.nbytes / 1e6
        assert len(algorithm.replay) == algorithm.replay.capacity
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        self.before = megabytes("VmRSS")

    def on_fit_end(self, trainer, algorithm):
        self.rise = megabytes("VmHWM") - self.before


def test_saving_500_mb_of_replay_on_four_ranks_copies_none_of_it_but_on_rank_zero():
    Path("wide.py").write_text("""
import numpy as np
from gymnasium.spaces import Box
from tests.support.envs import Probe

class Wide(Probe):
    observation_space = Box(0, 1, (25_000,))

    def observe(self):
        return self.np_random.random(25_000, np.float32)
""")
    steps = 2512
    config = {
        "total_steps": steps,
        "algorithm": {"name": "dqn", "buffer_size": steps, "learning_starts": steps},
        "network": {"hidden": [2]},
        "env": {"id": "wide.py:Wide", "num_envs": 4},
        "trainer": {"devices": 4},
        "checkpoint": {"dir": "saved"},
    }

    def one_rank(rank):
        train(config, callbacks=[measure := MeasureTheSave()])
        return measure.share, measure.rise

    shares, rises = zip(*launch(4, one_rank), strict=True)
    print(f"shares {shares} MB; rises {rises} MB")
    assert sum(shares) > 500
    assert max(rises[1:]) < shares[0] / 10
    assert rises[0] < sum(shares)
    states = section("saved/last.ckpt")["local"]["ranks"]
    stored = (torch.cat(state["replay"]["ring"]["fields"]["observation"]) for state in states)
    sums = {observations.mean().item() for observations in stored}
    assert list(sums) == [pytest.approx(0.5, abs=0.001)] * 4
    Path("saved/last.ckpt").unlink()
