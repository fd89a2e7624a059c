"""Signals, dead ranks and resuming, through the real command line and launchers."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lightning_rl import InputError
from lightning_rl.data.checkpoint import SECTION, read_checkpoint
from lightning_rl.tracking import open_client
from tests.support.commands import Command, command
from tests.support.envs import Drift
from tests.support.processes import PATIENCE, free_port, survivors
from tests.support.runs import differing, train, train_on

ENDLESS = [
    *("fit", "algorithm.name=a2c", "env.id=CartPole-v1", "total_steps=1e9", "eval.episodes=0"),
    *("checkpoint.dir=saved", "checkpoint.every_steps=200", "trainer.accelerator=cpu"),
]
LAST = Path("saved/last.ckpt")
SMALL = {
    "total_steps": 200,
    "algorithm": {"name": "a2c", "normalize_rewards": True},
    "env": {"id": f"{Drift.__module__}:Drift", "num_envs": 4},
}


def only_run():
    client = open_client(f"sqlite:///{Path.cwd()}/mlflow.db")
    (run,) = client.search_runs([x.experiment_id for x in client.search_experiments()])
    return run


@pytest.mark.parametrize(
    ("number", "send", "extra"),
    [
        (signal.SIGTERM, "kill", []),
        (signal.SIGINT, "killpg", ["trainer.devices=2", "env.vectorization=subprocess"]),
    ],
    ids=["sigterm", "ctrl-c on two ranks with workers"],
)
def test_a_signal_saves_and_the_printed_command_continues_the_run(number, send, extra):
    with Command(*ENDLESS, *extra, "env.workers=2", "--json") as fit:
        fit.wait_for(LAST.exists)
        others = fit.descendants()
        assert len(others) >= (5 if extra else 0)
        getattr(os, send)(fit.pid, number)
        stopped = fit.finish()
    assert stopped.status == 128 + number
    assert "Traceback" not in stopped.stderr
    assert not survivors(others)
    assert only_run().info.status == "KILLED"
    steps = stopped.json["env_steps"]
    assert read_checkpoint(LAST)[SECTION]["env_steps"] == steps

    printed = shlex.split(stopped.stderr.splitlines()[-1])
    shorter = [f"total_steps={steps + 40}", "trainer.devices=1", "--json"]
    resumed = command(*printed[printed.index("fit") :], *shorter)
    assert (resumed.json["run_id"], resumed.json["env_steps"]) == (
        stopped.json["run_id"],
        steps + 40,
    )
    assert ("devices have changed from 2 x cpu to 1 x cpu" in resumed.stderr) == bool(extra)
    run = only_run()
    assert run.info.status == "FINISHED"
    assert any("total_steps" in key for key in run.data.tags)


@pytest.mark.parametrize(
    ("fault", "cause"), [("exception", "a bug in the user's env"), ("death", "killed by SIGKILL")]
)
def test_a_rank_that_fails_ends_the_run_with_its_error(fault, cause):
    env = ["env.id=tests.support.envs:Faulty", f"env.kwargs={{fault: {fault}, rank: 1}}"]
    failed = command(*ENDLESS, *env, "trainer.devices=2")
    assert failed.status == 1
    assert cause in failed.stderr
    assert only_run().info.status == "FAILED"


def test_no_process_outlives_a_killed_rank_zero():
    layout = ["trainer.devices=2", "env.vectorization=subprocess", "tracking.enabled=false"]
    with Command(*ENDLESS, *layout) as fit:
        fit.wait_for(LAST.exists)
        others = fit.descendants()
    assert not survivors(others)
    assert read_checkpoint(LAST)[SECTION]["env_steps"] > 0


def test_two_torchrun_nodes_train_one_run_and_resume_it():
    config = SMALL | {"tracking": {"enabled": True}}
    Path("twice.py").write_text(f"""
from lightning_rl.cli import main
from tests.support.runs import train
config = {config | {"trainer": {"num_nodes": 2}, "checkpoint": {"dir": "saved"}}}
train(config, stop_at=100)
raise SystemExit(main(["fit", "--resume", "saved", "--json"]))
""")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    nodes = [
        subprocess.Popen([*torchrun, f"--node-rank={rank}", "twice.py"], stdout=subprocess.PIPE)
        for rank in (0, 1)
    ]
    try:
        first, second = (node.communicate(timeout=PATIENCE)[0] for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    assert (json.loads(first)["run_id"], second) == (only_run().info.run_id, b"")
    assert len(read_checkpoint(LAST)[SECTION]["local"]["ranks"]) == 2
    unbroken = train_on(2, SMALL)[0]
    assert differing(dict(read_checkpoint(LAST)["state_dict"]), unbroken.weights) == []


def test_a_moved_checkpoint_resumes_exactly_and_keeps_its_best():
    config = SMALL | {"eval": {"episodes": 2, "every_steps": 40}}
    whole = train(config)
    stopped = train(config, stop_at=120).result
    shutil.move(Path(stopped.last_checkpoint).parent, "moved")
    resumed = train(resume="moved/last.ckpt")
    assert differing(resumed.weights, whole.weights) == []
    best = [read_checkpoint(run.result.best_checkpoint)["state_dict"] for run in (whole, resumed)]
    assert differing(*best) == []


def test_the_best_checkpoint_is_that_of_the_best_evaluation():
    run = train(SMALL, eval={"episodes": 2, "every_steps": 20}, algorithm={"lr": 0.05})
    step, _ = max(reversed(run.logged("eval/return_mean")), key=lambda point: point[1])
    assert read_checkpoint(run.result.best_checkpoint)[SECTION]["env_steps"] == step


def test_a_run_saved_on_one_rank_goes_on_with_two():
    stopped = train(SMALL, stop_at=100).result
    first, second = train_on(2, resume=stopped.last_checkpoint)
    assert first.result.env_steps == 200
    assert differing(first.weights, second.weights) == []


def test_a_new_learning_rate_applies_on_resume_and_a_new_network_is_refused():
    path = train(SMALL, stop_at=100).result.last_checkpoint
    with pytest.raises(InputError, match="change the networks"):
        train(resume=path, network={"hidden": [3]})
    with pytest.raises(InputError, match="optimisers cannot be changed"):
        train(resume=path, algorithm={"optimizer": "sgd"})
    assert train(resume=path, algorithm={"lr": 0.125}).logged("schedule/lr")[-1][1] == 0.125


def test_another_seed_is_refused_on_resume():
    path = train(SMALL, stop_at=100).result.last_checkpoint
    with pytest.raises(InputError, match="random streams of seed 0"):
        train(resume=path, seed=1)


def test_a_resumed_run_does_not_overwrite_the_run_that_took_its_folder():
    config = SMALL | {"checkpoint": {"dir": "saved"}}
    train(config, stop_at=100)
    shutil.move("saved", "moved")
    train(config, seed=1)
    with pytest.raises(InputError, match="holds another run"):
        train(resume="moved/last.ckpt")
    assert read_checkpoint(LAST)[SECTION]["config"]["seed"] == 1
