"""Checkpoints that earlier releases wrote, with scripts/keep_checkpoints.py, open whole."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import lightning_rl
from lightning_rl.mapf import solve
from tests.support.runs import differing, snapshot, train

KEPT = sorted(Path(__file__).parent.glob("format_*/*.ckpt"))


@pytest.fixture(params=KEPT, ids=lambda path: f"{path.parent.name}-{path.stem}")
def kept(request):
    shutil.copy(request.param.with_suffix(".json"), ".")
    shutil.copytree(request.param.with_name("swings"), "swings")  # the offline runs' dataset
    return Path(shutil.copy(request.param, "."))


@pytest.mark.quick
def test_its_agent_acts_as_it_did(kept):
    agent, then = lightning_rl.load(kept), json.loads(kept.with_suffix(".json").read_text())
    if "paths" in then:
        problem = (np.array(then[key]) for key in ("grid", "starts", "goals"))
        assert solve(*problem, solver=agent, max_steps=8).paths.tolist() == then["paths"]
    else:
        actions = [agent.act(observation) for observation in then["observations"]]
        if isinstance(actions[0], dict):  # a team's, by agent
            assert actions == then["actions"]
        else:
            np.testing.assert_allclose(actions, then["actions"], atol=1e-5)


def test_it_is_evaluated(kept):
    assert np.isfinite(lightning_rl.evaluate(kept, episodes=1).return_mean)


class AtTheStart(pl.Callback):
    def on_train_epoch_start(self, trainer, algorithm):
        self.weights, self.env_steps = snapshot(algorithm), algorithm.env_steps
        self.moments = [
            tensor.clone()
            for optimizer in trainer.optimizers
            for state in optimizer.state_dict()["state"].values()
            for tensor in state.values()
        ]


@pytest.mark.quick
def test_it_resumes_from_its_own_weights_optimisers_and_episodes(kept, caplog):
    saved, start = torch.load(kept), AtTheStart()
    run = train(resume=kept, callbacks=[start], tracking={"enabled": False})
    assert 0 < start.env_steps == saved["lightning_rl"]["env_steps"] < 256 <= run.result.env_steps
    stored = {k.replace("priorities.", "_objective."): x for k, x in saved["state_dict"].items()}
    assert differing(start.weights, stored) == []
    states = [state for one in saved["optimizer_states"] for state in one["state"].values()]
    torch.testing.assert_close(start.moments, [x for state in states for x in state.values()])
    assert differing(run.weights, start.weights)
    if sys.platform == "linux":  # where they were saved; other systems round sines differently
        assert "fresh episodes" not in caplog.text
    assert "no replay buffer" not in caplog.text
