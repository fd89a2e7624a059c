"""Runs on stand-ins for the simulators that users bring, and the devices that they are built on."""

from dataclasses import replace

import imageio.v2 as imageio
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import PPO
from lightning_rl.core.capture import Captures
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import inspect_env
from tests.support.processes import Child
from tests.support.runs import differing, train
from tests.support.simulators import LENGTH, ManiSkill, builds, envpool
from tests.support.vector_envs import Counter

ISAAC, MANISKILL = (f"tests.support.simulators:{name}" for name in ("isaac_lab", "ManiSkill"))
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


def short(id, accelerator="auto", **env):
    return {
        "algorithm": {"name": "ppo", "rollout_steps": 10, "batch_size": 20, "epochs": 1},
        "env": {"id": id, "num_envs": 4, **env},
        "network": {"hidden": [8]},
        "total_steps": 80,
        "eval": {"episodes": 4},
        "trainer": {"accelerator": accelerator.partition(":")[0]},
    }


def use_in_every_way(checkpoint, *overrides):
    options = {"episodes": 3, "video": "episode.mp4", "noise": [0.1]}
    assert lightning_rl.evaluate(checkpoint, overrides, **options).length_mean == LENGTH
    shades = [frame.mean() for frame in imageio.mimread("episode.mp4")]
    assert shades == pytest.approx([0, 50, 100, 150, 200], abs=3)
    options = {"episodes": 4, "out": "data", "random_fraction": 0.5}
    assert lightning_rl.collect(checkpoint, overrides, **options).steps == 4 * LENGTH


@pytest.mark.parametrize("device", DEVICES)
def test_each_command_builds_isaac_lab_once_on_the_device_of_the_run(device):
    use_in_every_way(train(short(ISAAC, device)).result.last_checkpoint)
    assert builds() == [(0, device, 4)] * 3


@pytest.mark.gpu
@pytest.mark.parametrize(
    "id", [ISAAC, MANISKILL, "tests.support.simulators:maniskill_on_its_own_gpu"]
)
def test_a_few_envs_that_live_on_a_gpu_train_and_resume_there_by_default(id):
    stopped = train(short(id), stop_at=40)
    resumed = train(resume=stopped.result.last_checkpoint, total_steps=120)
    assert resumed.result.env_steps == 120
    assert all(run.rollouts[0].observation.is_cuda for run in (stopped, resumed))
    assert lightning_rl.evaluate(resumed.agent, episodes=2).length_mean == LENGTH
    assert {device for _, device, _ in builds()} == {"cuda:0"}


@pytest.mark.gpu
def test_maniskill_is_evaluated_recorded_and_collected_on_its_gpu():
    run = train(short(MANISKILL))
    use_in_every_way(run.result.last_checkpoint)
    lightning_rl.quantize(run.result.last_checkpoint, "small.ckpt", episodes=2)
    assert {device for _, device, _ in builds()} == {"cuda:0"}


@pytest.mark.gpu
def test_a_time_limit_is_bootstrapped_on_the_gpu_as_on_the_cpu():
    run = train(short(MANISKILL))
    algorithm, rollout = run.algorithm.cuda(), run.rollouts[-1]
    algorithm.captures, algorithm.normalization = Captures(False), None
    without_waiting = algorithm.estimate(rollout).target
    algorithm.interface = replace(algorithm.interface, is_on_gpu=False)
    assert rollout.truncated.any()
    torch.testing.assert_close(without_waiting, algorithm.estimate(rollout).target)


@pytest.mark.gpu
def test_an_algorithm_made_before_its_trainer_tries_maniskill_on_the_gpu():
    assert PPO(ManiSkill).interface.is_on_gpu


@pytest.mark.gpu
@pytest.mark.parametrize(("trained", "played"), [("cpu", "cuda:0"), ("cuda:0", "cpu")])
def test_an_override_moves_a_saved_agent_and_its_env(trained, played):
    checkpoint = train(short(ISAAC, trained)).result.last_checkpoint
    use_in_every_way(checkpoint, f"trainer.accelerator={played.partition(':')[0]}")
    assert [device for _, device, _ in builds()] == [trained, played, played]


@pytest.mark.gpu
@needs_two_gpus
@pytest.mark.parametrize("id", [ISAAC, MANISKILL])
def test_two_ranks_train_and_resume_each_on_its_own_gpu(id):
    def fit_and_resume():
        first = train(short(id), trainer={"devices": 2})
        second = train(resume=first.result.last_checkpoint, total_steps=160)
        return second.result.env_steps, differing(first.weights, second.weights)

    steps, changed = Child(fit_and_resume).result()
    assert (steps, bool(changed)) == (160, True)
    assert set(builds()) == {(0, "cuda:0", 2), (1, "cuda:1", 2)}
    assert id != ISAAC or len(builds()) == 4


@pytest.mark.gpu
@needs_two_gpus
@pytest.mark.parametrize("fast_path", [True, False])  # without it, DDP's own reducer averages
def test_a_run_on_two_gpus_resumes_as_if_it_had_not_stopped(fast_path):
    config = short("lightning_rl/TorchPendulum-v0", max_episode_steps=7)
    config |= {"trainer": {"accelerator": "cuda", "devices": 2}, "fast_path": fast_path}

    def whole_and_resumed():
        half = train(config).result.last_checkpoint
        return train(config, total_steps=160).weights, train(resume=half, total_steps=160).weights

    torch.testing.assert_close(*Child(whole_and_resumed).result())


@pytest.mark.gpu
@needs_two_gpus
def test_a_chosen_gpu_is_also_the_one_that_a_plain_cuda_means():
    id = "tests.support.simulators:maniskill_on_its_own_gpu"
    checkpoint = train(short(id), trainer={"devices": [1]}).result.last_checkpoint
    lightning_rl.evaluate(checkpoint, ["trainer.devices=[1]"], episodes=2)
    assert {device for _, device, _ in builds()} == {"cuda:1"}


@pytest.mark.parametrize("device", DEVICES)
def test_sac_learns_on_isaac_labs_unbounded_actions_with_the_bounds_that_it_asks_for(device):
    config = short(ISAAC, device) | {"total_steps": 600}
    config["algorithm"] = {"name": "sac", "learning_starts": 40, "batch_size": 32, "lr": 0.01}
    with pytest.raises(InputError, match=r"env\.action_bounds=\[-1,1\]"):
        train(config)
    run = train(config, env={"action_bounds": [-2, 0.25]})
    assert run.agent.policy.actions.space == spaces.Box(-2, 0.25, (1,))
    score = lightning_rl.evaluate(run.result.last_checkpoint, episodes=4).return_mean
    assert -2 < score <= 0.25 * LENGTH  # uniform actions earn -4.4
    with pytest.raises(InputError, match=r"env\.action_bounds cannot change"):
        train(resume=run.result.last_checkpoint, env={"action_bounds": [-1, 1]})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["log"], {"log/Episode_Reward/alive": LENGTH, "log/Curriculum/level": 2}),
        (["log.Episode_Reward/alive"], {"log.Episode_Reward/alive": LENGTH}),
        (["log/Curriculum/level"], {"log/Curriculum/level": 2}),
    ],
)
def test_isaac_labs_log_becomes_episode_metrics(keys, expected, device):
    latest = train(short(ISAAC, device, info_keys=keys)).algorithm.latest
    for phase in ("train/", "eval/"):
        logged = {k: x for k, x in latest.items() if k.startswith(f"{phase}log")}
        assert logged == {phase + key: x for key, x in expected.items()}


def test_maniskills_episode_record_is_read_from_its_final_info():
    keys = ["episode/episode_len", "episode.success_once"]
    config = short(MANISKILL, "cpu", num_envs=1, info_keys=keys) | {"eval": {"episodes": 1}}
    latest = train(config, algorithm={"batch_size": 10}).algorithm.latest
    assert [latest[f"eval/{key}"] for key in keys] == [LENGTH, 1]
    with pytest.raises(InputError, match="did you mean 'episode/success_once'"):
        train(config, algorithm={"batch_size": 10}, env={"info_keys": ["episode/sucess_once"]})


@pytest.mark.filterwarnings("error:reset")
@pytest.mark.parametrize(
    "make", [envpool, lambda num_envs: RecordEpisodeStatistics(envpool(num_envs))]
)
def test_envpools_episodes_follow_the_runs_seed(make):
    runs = [train(short(make, "cpu"), seed=seed) for seed in (1, 1, 2)]
    shown = [set(run.rollouts[0].observation.flatten().tolist()) for run in runs]
    assert shown[0] == shown[1]
    assert not shown[0] & shown[2]
    scores = [run.result.eval_return_mean for run in runs]
    assert scores[0] == scores[1] != scores[2]


def test_a_jax_env_is_told_which_wrapper_and_reset_mode_it_needs():
    class Jax(Counter):
        def reset(self, **kwargs):
            return type("ArrayImpl", (), {"__module__": "jaxlib._jax"})(), {}

    with pytest.raises(InputError, match=r"JAX array.*vector\.JaxToTorch.*SAME_STEP"):
        inspect_env(EnvConfig(id=Jax))
