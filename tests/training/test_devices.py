"""Which device `trainer.accelerator: auto` takes, and which GPUs a SLURM sweep asks for."""

import pytest
import torch

from lightning_rl.algorithms import PPO
from lightning_rl.envs.config import EnvConfig
from lightning_rl.experiment.sweeping import jobs, points
from lightning_rl.training.devices import choose_accelerator, is_worth_a_gpu
from tests.support.simulators import ManiSkill, builds

MANISKILL = "env.id=tests.support.simulators:ManiSkill"


@pytest.mark.parametrize(
    ("env", "devices", "resumed_on", "expected"),
    [
        ({"id": ManiSkill}, 1, None, "cuda"),
        ({"id": "lightning_rl/TorchCartPole-v0"}, 1, None, "cuda"),
        ({"id": "lightning_rl/TorchCartPole-v0"}, 1, "cpu", "cpu"),
        ({"id": ManiSkill, "kwargs": {"device": "cpu"}}, 1, None, "auto"),
        ({"id": "CartPole-v1"}, 1, None, "auto"),
        ({"id": "CartPole-v1"}, 1, "cuda", "cuda"),
        ({"id": "CartPole-v1"}, 2, None, "cuda"),
        ({"id": "CartPole-v1", "num_envs": 256}, 1, None, "cuda"),
    ],
)
def test_auto_is_decided_with_no_env_built(env, devices, resumed_on, expected):
    section, envs = {"accelerator": "auto", "devices": devices}, [EnvConfig(**env)]
    assert choose_accelerator(section, envs, True, resumed_on) == expected
    assert choose_accelerator(section, envs, False, resumed_on) == "cpu"
    assert builds() == []


@pytest.mark.parametrize(("hidden", "expected"), [(64, False), (256, True)])
def test_auto_keeps_a_small_network_off_the_gpu(hidden, expected):
    assert is_worth_a_gpu(PPO("CartPole-v1", network={"hidden": [hidden] * 2})) == expected


@pytest.mark.parametrize(
    ("overrides", "with_gpus", "without"),
    [
        ([], 0, 0),
        (["network.hidden=[256,256]"], 1, 0),
        (["trainer.devices=2"], 2, 0),
        (["trainer.devices=2", "trainer.accelerator=cpu"], 0, 0),
        (["trainer.devices=[0,1]", "trainer.accelerator=cuda"], 2, 2),
        ([MANISKILL, "trainer.accelerator=gpu"], 1, 1),
    ],
)
def test_a_job_asks_for_the_gpus_that_its_run_would_take(
    overrides, with_gpus, without, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # as on a login node
    for has_gpus, expected in ((True, with_gpus), (False, without)):
        (point,) = points.check([("ppo/cartpole", {})], overrides, [], points.Cluster(has_gpus))
        assert point.gpus == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], False),
        (["partition=big"], True),
        (["partition=licensed"], False),
        (["partition=short,big"], True),
        (["gpus-per-node=1"], True),
    ],
)
def test_a_cluster_has_gpus_if_the_jobs_partition_has(options, expected, monkeypatch):
    listing = "short* (null)\nbig (null)\nbig gpu:a100:4(S:0-1)\nlicensed nogpu:1\n"
    monkeypatch.setattr(jobs, "_call", lambda *command: listing)
    assert jobs.has_gpus(jobs.read_options(options)) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [("ac", "gpu:2"), ("b", None)]),
        (["gres=tmp:1"], [("ac", "tmp:1,gpu:2"), ("b", "tmp:1")]),
        (["gres=gpu:a100:2"], [("abc", "gpu:a100:2")]),
        (["gpus=2"], [("abc", None)]),
    ],
)
def test_points_are_submitted_with_their_gpus_unless_the_user_has_asked(
    options, expected, tmp_path, monkeypatch
):
    submitted = []

    def map_array(executor, function, keys, *arguments):
        submitted.append(("".join(keys), executor.parameters["additional_parameters"].get("gres")))
        return [type("Job", (), {"job_id": key}) for key in keys]

    monkeypatch.setattr("submitit.SlurmExecutor.map_array", map_array)
    monkeypatch.setattr("submitit.SlurmExecutor.affinity", lambda self: 1)
    queue = jobs.SlurmJobs(tmp_path, jobs.read_options(options), 3, None)
    for key, gpus in zip("abc", (2, 0, 2), strict=True):
        queue.start(key, print, tmp_path / "log", gpus)
    queue._submit()
    assert submitted == expected
