import weakref

import pytest
import pytorch_lightning as pl

import lightning_rl

pytestmark = pytest.mark.quick


def test_a_run_and_its_replay_are_freed_when_fit_returns():
    held = []

    class Watch(pl.Callback):
        def on_train_end(self, trainer, algorithm):
            held.extend(map(weakref.ref, (trainer, algorithm, algorithm.replay)))

    config = {"algorithm": {"name": "dqn", "learning_starts": 8}, "env": "CartPole-v1"}
    lightning_rl.fit(config, ["total_steps=64", "eval.episodes=1"], callbacks=[Watch()])
    assert [reference() for reference in held] == [None] * 3
