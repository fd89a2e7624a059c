"""The process group's timeout. scripts/two_hosts.py cuts a real link."""

import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch.distributed as dist
from pytorch_lightning.callbacks import LambdaCallback

from lightning_rl import InputError, RunError
from tests.support.processes import on_two_ranks
from tests.support.runs import train
from tests.support.stores import section

SHORT = {
    "algorithm": {"name": "a2c", "rollout_steps": 5},
    "env": {"id": "tests.support.envs:Probe", "num_envs": 2},
    "total_steps": 40,
    "fast_path": False,
}


@pytest.mark.parametrize(("given", "seconds"), [({}, 30 * 60), ({"timeout_seconds": 90}, 90)])
def test_the_process_group_is_given_the_timeout(given, seconds, monkeypatch):
    """Left out, it would be each back end's own, and NCCL's is 10 minutes."""
    timeouts, init = [], dist.init_process_group

    def noting(*args, **kwargs):
        timeouts.append(kwargs["timeout"])
        init(*args, **kwargs)

    monkeypatch.setattr(dist, "init_process_group", noting)
    train(SHORT, trainer={"strategy": "ddp", **given})
    assert timeouts == [timedelta(seconds=seconds)]


@pytest.mark.parametrize("value", [0, "soon"])
def test_a_timeout_that_is_no_duration_is_refused(value):
    with pytest.raises(InputError, match=r"trainer\.timeout_seconds must be a number"):
        train(SHORT, trainer={"timeout_seconds": value})


def test_a_silent_rank_fails_both_after_the_timeout_and_the_last_checkpoint_stays():
    def go_silent(trainer, algorithm, *_):
        while trainer.global_rank and algorithm.env_steps == 20 and not Path("failed").exists():
            time.sleep(0.05)

    def one_rank():
        train(SHORT, trainer={"devices": 2})  # after which neither is late for its imports
        sections = {"checkpoint": {"dir": "saved", "every_steps": 10}}
        sections["trainer"] = {"devices": 2, "timeout_seconds": 4}
        began = time.monotonic()
        with pytest.raises(RunError, match=r"trainer\.timeout_seconds"):
            train(SHORT, sections, callbacks=[LambdaCallback(on_train_batch_start=go_silent)])
        Path("failed").touch()
        return time.monotonic() - began

    assert all(4 < seconds < 30 for seconds in on_two_ranks(one_rank))
    assert section("saved/last.ckpt")["env_steps"] == 20
