import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from lightning_rl.cli import main
from lightning_rl.experiment.comparison import Question, compare
from lightning_rl.experiment.sweeping.history import POINT_TAG, SweepHistory
from lightning_rl.experiment.sweeping.points import check
from lightning_rl.experiment.sweeping.workers import Gpus
from lightning_rl.tracking import open_client, record

ENV = '''
import os, time
from pathlib import Path
import gymnasium as gym
import numpy as np

class FixedReward(gym.Env):
    """Episodes of one step. After 100 steps, it does what files in the current folder say."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, reward=1):
        self.reward, self.steps = reward, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 100:
            if Path(f"crash-{self.reward}").exists():
                raise ZeroDivisionError("the env broke")
            if (order := Path(f"signal-{self.reward}")).exists():
                os.kill(int(order.read_text()), 15)
                order.unlink()
                time.sleep(2)
            while Path(f"hold-{self.reward}").exists():
                Path(f"held-{os.getpid()}").touch()
                time.sleep(0.05)
        return np.zeros(1, np.float32), float(self.reward), True, False, {"cost": self.reward}
'''
CONFIG = """
total_steps: 160
algorithm: {name: a2c, rollout_steps: 20}
network: {hidden: [4]}
env: {id: "fixed_reward.py:FixedReward", num_envs: 1}
eval: {every_steps: 40, episodes: 1}
tracking: {log_every_steps: 40}
"""


@pytest.fixture(autouse=True)
def project(in_temporary_folder):
    Path("fixed_reward.py").write_text(ENV)
    Path("my.yaml").write_text(CONFIG)


@pytest.fixture
def sweep(capfd):
    def sweep(*arguments):
        status = main(["sweep", "--config", "my.yaml", "--json", *arguments])
        out, err = capfd.readouterr()
        return status, json.loads(out) if out else err

    return sweep


def stored_runs(experiment="lightning_rl"):
    client = open_client(None)
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return [run for run in runs if record.KIND_TAG not in run.data.tags]


def evaluated_steps(run):
    history = open_client(None).get_metric_history(run.info.run_id, "eval/return_mean")
    return sorted(point.step for point in history)


def test_a_failure_stops_no_other_run_and_the_same_command_resumes_it(sweep):
    arguments = ["--seeds", "3,4", "--grid", "env.kwargs.reward=1,2", "--jobs", "2"]
    arguments += ["--experiment", "it's: 1", "checkpoint.dir=saved"]
    Path("crash-1").touch()
    status, result = sweep(*arguments)
    assert status == 1
    assert [(run["seed"], run["status"], run["eval_return_mean"]) for run in result["runs"]] == [
        (3, "failed", None),
        (3, "finished", 2),
        (4, "failed", None),
        (4, "finished", 2),
    ]
    assert "the env broke" in result["runs"][0]["error"]
    assert "fixed_reward.py" in Path(result["runs"][0]["log"]).read_text()

    Path("crash-1").unlink()
    status, again = sweep(*arguments)
    assert (status, [run["skipped"] for run in again["runs"]]) == (0, [False, True, False, True])
    runs = stored_runs("it's: 1")
    assert [run.info.status for run in runs] == ["FINISHED"] * 4
    assert {run.data.tags["mlflow.parentRunId"] for run in runs} == {result["parent_run_id"]}
    assert open_client(None).get_run(again["parent_run_id"]).info.status == "FINISHED"
    assert len(list(Path("saved").glob("*/last.ckpt"))) == 4
    assert [group.n for group in compare("it's: 1").groups[:2]] == [2, 2]


def test_a_sweep_killed_half_way_ends_with_one_finished_run_a_point(sweep):
    arguments = ["--grid", "env.kwargs.reward=1,2,3,4", "--jobs", "2"]
    holds = [Path("hold-2"), Path("hold-3")]
    for hold in holds:
        hold.touch()
    command = [sys.executable, "-m", "lightning_rl", "sweep", "-c", "my.yaml", *arguments]
    first = subprocess.Popen(command)
    try:
        while len(held := list(Path().glob("held-*"))) < 2:
            assert first.poll() is None
            time.sleep(0.1)
        assert "already running" in sweep(*arguments)[1]
        # One worker dies with the sweep. The other is orphaned, and must not be run twice.
        first.kill()
        os.kill(int(held[0].name.removeprefix("held-")), signal.SIGKILL)
    finally:
        first.kill()
        first.wait()
        for hold in holds:
            hold.unlink()
    begun = {run.info.run_id for run in stored_runs()}

    status, result = sweep(*arguments)
    runs = stored_runs()
    assert (status, result["runs"][0]["skipped"]) == (0, True)
    assert sorted((run.data.params["env.kwargs.reward"], run.info.status) for run in runs) == [
        (reward, "FINISHED") for reward in "1234"
    ]
    assert len(begun & {run.info.run_id for run in runs}) == 3
    assert [evaluated_steps(run) for run in runs] == [[40, 80, 120, 160]] * 4


def test_a_search_and_a_comparison_put_runs_over_their_cost_limit_last(sweep):
    limited = ["algorithm.name=ppo", "algorithm.cost_limit=5", "algorithm.epochs=1"]
    _, result = sweep(*limited, "--search", "env.kwargs.reward=0:10", "--trials", "4")
    rewards = [float(run["values"]["env.kwargs.reward"]) for run in result["runs"]]
    allowed = max(x for x in rewards if x <= 5)
    assert allowed < max(rewards)
    assert result["best"]["eval_return_mean"] == pytest.approx(allowed)
    assert result["best"]["eval_cost_excess"] == pytest.approx(allowed - 5)

    question = Question(group_by=["env.kwargs.reward"], threshold=allowed + 1e-3)
    compared = compare(result["experiment"], question)
    assert compared.groups[0].mean.value == pytest.approx(allowed)
    assert compared.groups[-1].over_cost_limit == pytest.approx(max(rewards) - 5)
    assert not any(group.reached for group in compared.groups)
    assert any("over its limit" in warning for warning in compared.warnings)
    assert not compared.fronts  # on which more cost would count as better


def test_a_search_prunes_poor_trials_and_goes_on_after_a_signal(sweep):
    arguments = ["--search", "env.kwargs.reward=0:10", "--seeds", "0,1", "--trials"]
    _, result = sweep(*arguments, "1")
    reward = result["runs"][0]["values"]["env.kwargs.reward"]
    assert result["best"] == {
        "overrides": [f"env.kwargs.reward={reward}"],
        "eval_return_mean": pytest.approx(float(reward)),
    }

    # The sampler repeats itself in another experiment, so the first trial can be made to signal.
    Path(f"signal-{reward}").write_text(str(os.getpid()))
    arguments = ["--experiment", "second", *arguments, "8"]
    assert sweep(*arguments)[0] == 143
    status, result = sweep(*arguments)
    assert (status, result["runs"][0]["values"]) == (0, {"env.kwargs.reward": reward})
    runs = stored_runs("second")
    rewards = Counter(float(run.data.params["env.kwargs.reward"]) for run in runs)
    pruned = [run for run in runs if record.PRUNED_TAG in run.data.tags]
    assert len(rewards) == 8
    assert result["best"]["eval_return_mean"] == pytest.approx(max(rewards))
    assert pruned
    for run in pruned:
        assert evaluated_steps(run) == [40]
        assert rewards[float(run.data.params["env.kwargs.reward"])] == 1  # its other seed never ran
    assert len(runs) == 16 - len(pruned)


def test_runs_at_one_time_get_a_gpu_each(sweep, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    seen = "tracking.tags.gpu=${oc.env:CUDA_VISIBLE_DEVICES}"
    assert sweep("--seeds", "0-2", "--jobs", "3", "trainer.accelerator=cpu", seen)[0] == 0
    assert sorted(run.data.tags["gpu"] for run in stored_runs()) == ["4", "5", "7"]


def test_a_run_takes_the_gpus_that_are_least_busy():
    gpus = Gpus(["0", "1", "2", "3"])
    taken = [gpus.take(run, count) for run, count in (("a", 2), ("b", 1), ("c", 1))]
    gpus.release("b")
    taken += [gpus.take("d", 1), gpus.take("e", 1)]
    assert [x["CUDA_VISIBLE_DEVICES"] for x in taken] == ["0,1", "2", "3", "2", "0"]
    assert gpus.take("picks its own", 0) == {}


@pytest.mark.parametrize(
    ("algorithm", "env", "key"),
    [
        ("ppo", "CartPole-v1", "5caa3c04f0890c4e"),
        ("dqn", "CartPole-v1", "53fb74f67f294174"),
        ("sac", "Pendulum-v1", "327c270d35639397"),
    ],
)
def test_a_point_keeps_the_key_that_the_first_release_gave_it(algorithm, env, key):
    """Or its sweeps would start again. A new config key belongs in `migrations.py`."""
    Path("plain.yaml").write_text(f"{{algorithm: {{name: {algorithm}}}, env: {env}}}")
    assert check([("plain.yaml", {})], [], [])[0].all_keys[-1] == key


def test_a_sweep_takes_up_the_first_releases_runs_though_the_defaults_have_changed():
    Path("raw.yaml").write_text("{algorithm: ppo, env: Pendulum-v1}")
    (point,) = check([("raw.yaml", {})], [], [])
    assert point.key != point.all_keys[-1]
    client = open_client(None)
    run = client.create_run("0", tags={POINT_TAG: point.all_keys[-1]}).info.run_id
    client.set_terminated(run)

    def outcome():
        history = SweepHistory(client.tracking_uri, "Default", "key", {"configs": "raw.yaml"})
        return history.outcome(point, accept_pruned=False)

    assert outcome().run_id == run
    client.log_param(run, "fast_path", "true")  # as a run of this release, with `false`, would have
    assert outcome() is None


def test_a_sweep_takes_the_run_that_mlflow_made_for_it_as_its_parent(sweep, monkeypatch):
    client = open_client(None)
    offered = client.create_run(client.create_experiment("platform")).info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", offered)
    _, result = sweep("--seeds", "0,1", "--jobs", "2")
    assert (result["experiment"], result["parent_run_id"]) == ("platform", offered)
    assert [run.data.tags["mlflow.parentRunId"] for run in stored_runs("platform")] == [offered] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--grid", "algorithm.gamma=0.9,7"], "algorithm.gamma"),
        (["--grid", "algorithm.gama=0.9"], "did you mean"),
        (["--grid", "env.id=CartPole-v1,Cartpole-v1"], "Cartpole-v1"),
        (["--grid", "trainer.devices=1,2", "trainer.accelerator=cpu"], "env.num_envs"),
        (["--config", "absent.yaml"], "absent.yaml"),
        (["--search", "algorithm.gamma=0.5:2"], "algorithm.gamma"),
        (["--search", "algorithm.gamma=0:1", "eval.episodes=0"], "eval.episodes"),
        (["--seeds", "0,1", "seed=2"], "both swept and set"),
        (["tracking.enabled=false"], "tracking.enabled"),
        (["--jobs", "0"], "--jobs"),
        (["trainer.num_nodes=2"], "on one node"),
        (["--sbatch", "time=5"], "needs --launcher slurm"),
        (["--launcher", "slurm", "--sbatch", "ntasks=2"], "set by the sweep"),
        (["--launcher", "slurm", "--sbatch", "comment=a\nb"], "not an option"),
    ],
)
def test_every_config_is_checked_before_any_run_starts(sweep, arguments, message):
    status, error = sweep(*arguments)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
    assert not Path("mlflow.db").exists()
