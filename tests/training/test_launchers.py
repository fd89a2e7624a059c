"""Ranks that a launcher started, with that launcher's variables and a stand-in for scontrol."""

import gc
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch.distributed as dist
from pytorch_lightning.strategies import SingleDeviceStrategy

import lightning_rl
from lightning_rl import InputError
from tests.support.launchers import by_hand, jsrun, kubeflow, launch, srun, torchrun, variables
from tests.support.runs import QUIET, differing, train, train_on
from tests.support.stores import training_runs, weights

SMALL = {
    "total_steps": 200,
    "algorithm": {"name": "a2c", "rollout_steps": 5},
    "env": {"id": "tests.support.envs:Drift", "num_envs": 4},
}
SIGUSR1 = getattr(signal, "SIGUSR1", None)  # so that Windows can collect this file
TWO = {"trainer": {"devices": 2}}
TWO_NODES = {"trainer": {"num_nodes": 2}}


def refusal(*configs, **options):
    with pytest.raises(InputError) as caught:
        train(*configs, **options)
    return str(caught.value)


@pytest.fixture
def in_one_task(monkeypatch):
    def enter(size=1, **more):
        for name, value in variables(srun, size, **more)[0].items():
            monkeypatch.setenv(name, value)

    return enter


@pytest.fixture
def requeued(monkeypatch):
    """What scontrol has been asked."""
    Path("bin").mkdir()
    Path("bin/scontrol").write_text(f'#!/bin/sh\necho "$@" >> "{Path.cwd()}/asked"\n')
    Path("bin/scontrol").chmod(0o755)
    Path("asked").touch()
    monkeypatch.setenv("PATH", f"{Path.cwd()}/bin:{os.environ['PATH']}")
    return lambda: Path("asked").read_text().splitlines()


class Signal(pl.Callback):
    """Signals the last rank, in mid-update."""

    def __init__(self, number, at):
        self.number, self.at = number, at

    def on_train_batch_start(self, trainer, algorithm, rollout, index):
        if algorithm.env_steps == self.at and trainer.global_rank == trainer.world_size - 1:
            os.kill(os.getpid(), self.number)


def status_and_result(configs, *callbacks, resume=None):
    try:
        return 0, lightning_rl.fit(configs, callbacks=callbacks, resume=resume)
    except lightning_rl.Interrupted as stop:
        return stop.code, stop.result


@pytest.mark.quick
@pytest.mark.posix
@pytest.mark.parametrize("tasks", [1, 2])
def test_a_job_stopped_twice_and_requeued_is_one_run_with_the_same_weights(tasks, requeued):
    configs = [QUIET, SMALL, {"trainer": {"devices": tasks}, "tracking": {"enabled": True}}]

    def life(restarts, *callbacks, **more):
        ranks = launch(
            tasks,
            lambda rank: status_and_result(configs, *callbacks),
            srun,
            SLURM_RESTART_COUNT=restarts,
            **more,
        )
        assert len({status for status, _ in ranks}) == 1
        return ranks[0]

    assert life(0, Signal(signal.SIGUSR1, 40))[0] == 128 + signal.SIGUSR1
    assert requeued() == ["requeue 7"]
    status, stopped = life(1, Signal(signal.SIGTERM, 100))  # SLURM requeues this one itself
    assert (status, stopped.env_steps, requeued()) == (143, 120, ["requeue 7"])
    status, result = life(2, Signal(signal.SIGKILL, 100))  # which it must not come to again
    (run,) = training_runs()
    assert (status, run.info.run_id, run.info.status) == (0, result.run_id, "FINISHED")
    assert differing(weights(result.last_checkpoint), train_on(tasks, SMALL)[0].weights) == []

    _, later = life(0, Signal(signal.SIGTERM, 0), SLURM_JOB_ID=8)
    assert (later.env_steps, later.run_id == result.run_id) == (20, False)


def test_each_fit_of_a_requeued_job_finds_its_own_run(in_one_task, requeued):
    def fits(*callbacks):
        configs = [QUIET, SMALL, {"tracking": {"enabled": True}}]
        return [
            status_and_result(configs)[1].run_id,
            status_and_result([{"total_steps": 240}], *callbacks, resume="early.ckpt")[1].run_id,
        ]

    stopped = train(SMALL, tracking={"enabled": True}, seed=1, stop_at=0).result
    shutil.copy(stopped.last_checkpoint, "early.ckpt")
    train(resume=stopped.last_checkpoint)
    in_one_task(SLURM_ARRAY_JOB_ID=5, SLURM_ARRAY_TASK_ID=3)
    before = fits(Signal(signal.SIGUSR2, 40))
    assert requeued() == ["requeue 5_3"]
    in_one_task(SLURM_RESTART_COUNT=1)
    assert fits() == before
    assert [run.info.status for run in training_runs()] == ["FINISHED"] * 3


@pytest.mark.parametrize(("tasks", "number"), [(1, signal.SIGTERM), (2, SIGUSR1)])
def test_a_signal_in_the_last_rollout_lets_the_run_finish_and_stops_the_script(
    tasks, number, requeued
):
    configs = [QUIET, SMALL, {"trainer": {"devices": tasks}, "tracking": {"enabled": True}}]
    ranks = launch(tasks, lambda rank: status_and_result(configs, Signal(number, 180)), srun)
    assert [(status, result.env_steps) for status, result in ranks] == [(128 + number, 200)] * tasks
    assert [run.info.status for run in training_runs()] == ["FINISHED"]
    assert requeued() == ["requeue 7"] * (number == signal.SIGUSR1)


def test_a_requeued_job_that_cannot_ask_the_store_does_not_start_again(in_one_task):
    in_one_task()
    config = SMALL | {"tracking": {"enabled": True}, "checkpoint": {"dir": "own-disk"}}
    train(config, stop_at=40)
    shutil.rmtree("own-disk")
    Path("mlflow.db").write_text("no database")
    in_one_task(SLURM_RESTART_COUNT=1)
    assert "cannot get the checkpoint of run" in refusal(config)


def test_a_job_that_died_before_it_saved_starts_again_in_the_same_run(in_one_task):
    class Crash(pl.Callback):
        def on_train_start(self, trainer, algorithm):
            raise ZeroDivisionError

    in_one_task()
    with pytest.raises(ZeroDivisionError):
        train(SMALL, tracking={"enabled": True}, callbacks=[Crash()])
    in_one_task(SLURM_RESTART_COUNT=1)
    train(SMALL, tracking={"enabled": True})
    assert [run.info.status for run in training_runs()] == ["FINISHED"]


def test_a_checkpoint_that_lightning_left_in_the_folder_is_not_resumed(in_one_task):
    shutil.copy(train(SMALL).result.last_checkpoint, "hpc_ckpt_1.ckpt")
    in_one_task()
    assert train(SMALL, total_steps=40).result.env_steps == 40


@pytest.mark.parametrize(
    ("tasks", "trainer", "flags"),
    [
        (2, {}, "--nodes=1 --ntasks-per-node=1 and srun, or set .*trainer.devices=2"),
        (2, {"devices": 4}, "--nodes=1 --ntasks-per-node=4"),
        (2, {"num_nodes": 2}, "--nodes=2 --ntasks-per-node=1"),
        (1, {"num_nodes": 2, "devices": 2}, "--nodes=2 --ntasks-per-node=2"),
    ],
    ids=str,
)
def test_tasks_that_do_not_match_the_config_are_refused_with_the_flags(
    tasks, trainer, flags, in_one_task
):
    in_one_task(tasks)
    with pytest.raises(InputError, match=f"sbatch {flags}"):
        train(SMALL, trainer=trainer)


def test_a_batch_script_without_srun_starts_its_own_ranks_and_keeps_its_environment(
    in_one_task, monkeypatch
):
    in_one_task(2, ENVIRONMENT="BATCH")
    for name in ("SLURM_STEP_ID", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name)
    before = dict(os.environ)
    assert train(SMALL, TWO).algorithm.ranks.size == 2
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("launcher", "layout"), [(kubeflow, TWO_NODES), (jsrun, TWO), (by_hand, TWO_NODES)]
)
def test_ranks_that_another_launcher_started_train_together(launcher, layout):
    def one_rank(rank):
        socket.gethostname = lambda: "localhost"  # which LSF's environment looks for in its file
        run = train(SMALL, layout)
        return run.algorithm.ranks.index, run.weights

    first, second = launch(2, one_rank, launcher)
    assert (first[0], second[0]) == (0, 1)
    assert differing(first[1], second[1]) == []


def test_nodes_that_nothing_will_start_are_refused():
    assert "nothing has started the other nodes" in refusal(SMALL, TWO_NODES)


@pytest.mark.parametrize("devices", ["auto", "1"])
def test_devices_that_come_to_one_need_no_ddp(devices):
    strategy = train(SMALL, trainer={"devices": devices}).algorithm.trainer.strategy
    assert type(strategy) is SingleDeviceStrategy


@pytest.mark.parametrize(("launcher", "layout"), [(torchrun, TWO), (by_hand, TWO_NODES)])
def test_what_one_rank_refuses_all_refuse_and_the_script_can_fit_again(launcher, layout):
    for seed, name in enumerate("ab"):
        train(SMALL, seed=0, algorithm={"lr": 0.1 + seed}, checkpoint={"dir": name}, stop_at=0)

    def one_rank(rank):
        gc.disable()  # so that whatever a fit leaves behind is still there in the next
        messages = [
            refusal(layout, resume="ab"[rank]),
            refusal(layout, resume="a") if rank else refusal(SMALL, layout),
            refusal(SMALL, layout, total_steps=200 + rank),
            refusal(SMALL, layout, checkpoint={"dir": "a"}),
        ]
        if launcher is torchrun:
            messages.append(refusal(layout, resume=["a", "absent"][rank]))
        steps = [train(SMALL, layout).result.env_steps for _ in range(2)]
        return messages, steps, dist.is_initialized()

    causes = ["same checkpoint", "same checkpoint", "same total_steps", "another run", "absent"]
    for messages, steps, has_group in launch(2, one_rank, launcher):
        assert all(cause in text for cause, text in zip(causes, messages, strict=False)), messages
        assert (steps, has_group) == ([200, 200], False)
