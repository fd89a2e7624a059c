import os

import pytorch_lightning as pl

from lightning_rl.training.ddp import gloo_polling_threads
from tests.support.processes import on_two_ranks
from tests.support.runs import train


def test_gloos_polling_thread_yields_and_the_training_thread_is_left_alone():
    def one_rank():
        policies = []

        class Look(pl.Callback):
            def on_train_start(self, trainer, algorithm):
                policies.extend(map(os.sched_getscheduler, [0, *gloo_polling_threads()]))

        config = {"algorithm": {"name": "a2c"}, "env": {"id": "CartPole-v1"}, "total_steps": 40}
        train(config, trainer={"devices": 2, "accelerator": "cpu"}, callbacks=[Look()])
        return policies

    assert on_two_ranks(one_rank) == [[os.sched_getscheduler(0), os.SCHED_BATCH]] * 2
