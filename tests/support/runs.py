"""Short training runs, and what they leave behind."""

import re
import signal
from dataclasses import dataclass

import pytorch_lightning as pl
import torch

import lightning_rl
from tests.support.processes import on_two_ranks

QUIET = {
    "tracking": {"enabled": False, "log_every_steps": 1000},
    "eval": {"episodes": 0},
    "trainer": {"accelerator": "cpu", "enable_progress_bar": False},
}
RAW_UNITS = {"network.normalize_observations": False, "algorithm.normalize_rewards": False}


@dataclass
class Run:
    """One rank's view of a run."""

    result: lightning_rl.FitResult
    initial: dict  # the algorithm's weights before training
    weights: dict
    rollouts: list
    reports: list  # (env steps, metrics)
    algorithm: object  # None when the run was in another process

    @property
    def agent(self):
        return lightning_rl.load(self.result.last_checkpoint)

    def logged(self, name):
        return [(step, metrics[name]) for step, metrics in self.reports if name in metrics]


class Recorder(pl.Callback):
    def __init__(self, stop_at):
        self.stop_at = stop_at
        self.initial, self.rollouts, self.reports = {}, [], []

    def setup(self, trainer, algorithm, stage):
        self.algorithm, self.initial = algorithm, snapshot(algorithm)
        log = trainer.logger.log_metrics

        def record(metrics, step):
            self.reports.append((step, metrics))
            log(metrics, step)

        trainer.logger.log_metrics = record

    def on_train_batch_start(self, trainer, algorithm, rollout, index):
        self.rollouts.append(rollout)
        # Only the last rank is signalled: the others have to hear of it.
        is_last = trainer.global_rank == trainer.world_size - 1
        if self.stop_at is not None and algorithm.env_steps >= self.stop_at and is_last:
            signal.raise_signal(signal.SIGTERM)


def train(*configs, resume=None, stop_at=None, callbacks=(), **sections):
    """Fit with tracking and evaluation off unless asked for; `stop_at` sends SIGTERM at a step."""
    recorder = Recorder(stop_at)
    sources = [*([] if resume else [QUIET]), *configs, sections]
    try:
        result = lightning_rl.fit(sources, resume=resume, callbacks=[recorder, *callbacks])
        assert stop_at is None, "the run ended before it was stopped"
    except lightning_rl.Interrupted as stop:
        result = stop.result
    algorithm = recorder.algorithm
    records = recorder.rollouts, recorder.reports
    return Run(result, recorder.initial, snapshot(algorithm), *records, algorithm)


def train_on(devices, *configs, **options):
    """Each rank's run, on one rank in this process or on two real DDP processes."""
    if devices == 1:
        return [train(*configs, **options)]

    def one_rank():
        run = train(*configs, {"trainer": {"devices": 2}}, **options)
        run.algorithm = None
        return run

    return on_two_ranks(one_rank)


def snapshot(module):
    return {name: tensor.detach().cpu().clone() for name, tensor in module.state_dict().items()}


def differing(weights, others):
    """The names of the tensors that are not bit-identical."""
    assert weights.keys() == others.keys()
    return [name for name in weights if not torch.equal(weights[name], others[name])]


def learned(weights):
    """Without the normalisers' statistics, which follow the data and not the gradients."""
    return {name: x for name, x in weights.items() if not re.search(r"normaliz(er|ation)\.", name)}


def retrained(weights, others):
    """The names of the learned tensors that are not bit-identical."""
    return differing(learned(weights), learned(others))
