"""Whole runs on vector envs: resuming, evaluating, recording, exporting and warning."""

import re
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

import lightning_rl
from lightning_rl import InputError
from tests.support.cases import every_algorithm, every_family
from tests.support.envs import Drift, Probe
from tests.support.runs import differing, train
from tests.support.vector_envs import Counter, HiddenPrize, IsaacLike, on

PPO = {"name": "ppo", "rollout_steps": 8, "batch_size": 16, "epochs": 2}
SHORT = {"algorithm": PPO, "total_steps": 192, "network": {"hidden": [8]}}
ACTOR_CRITICS = ("a2c", "ppo", "sac", "td3")


def short(id, **env):
    return SHORT | {"env": {"id": id, "num_envs": 4, **env}}


@every_family(among=every_algorithm(lambda case: not case.objectives))
def test_an_env_that_saves_itself_resumes_exactly_whether_or_not_it_is_evaluated(case, caplog):
    task = "TorchPendulum" if "box" in case.actions else "TorchCartPole"
    config = case.on(f"lightning_rl/{task}-v0")
    config["env"] |= {"max_episode_steps": 11, "observation_noise": 0.01}
    whole = train(config)
    stopped = train(config, eval={"episodes": 2, "every_steps": 64}, stop_at=128)
    resumed = train(resume=stopped.result.last_checkpoint)
    assert differing(whole.weights, whole.initial)
    assert differing(whole.weights, resumed.weights) == []
    assert "fresh episodes" not in caplog.text


class SavedCartPoles(CartPoleVectorEnv):
    ARRAYS = ("state", "steps", "prev_done")

    def state_dict(self):
        arrays = {name: torch.from_numpy(getattr(self, name)) for name in self.ARRAYS}
        return arrays | {"random": self.np_random.bit_generator.state}

    def load_state_dict(self, saved):
        vars(self).update({name: saved[name].numpy() for name in self.ARRAYS})
        self.np_random.bit_generator.state = saved["random"]


@every_algorithm(lambda case: case.id in ("ppo", "dqn-double"))
def test_a_run_stopped_between_an_ending_and_its_reset_resumes_exactly(case):
    config = case.on("CartPole-v1") | {"env": {"id": SavedCartPoles, "max_episode_steps": 7}}
    config["algorithm"] = config["algorithm"] | {"rollout_steps": 5}
    stopped = train(config, stop_at=70)
    assert stopped.rollouts[-1].done[-1].any()
    resumed = train(resume=stopped.result.last_checkpoint, env={"id": SavedCartPoles})
    assert differing(train(config).weights, resumed.weights) == []


@every_algorithm(lambda case: case.id in ("ppo", "dqn-double"))
def test_an_env_that_cannot_be_saved_resumes_from_other_episodes_and_says_so(case, caplog):
    stopped = train(on(case, "numpy-next", Drift), stop_at=100)
    resumed = train(resume=stopped.result.last_checkpoint)
    assert "has no state_dict() and load_state_dict()); going on from fresh" in caplog.text
    assert resumed.rollouts[0].starts[0].all()
    assert not torch.equal(*(run.rollouts[0].observation[0] for run in (stopped, resumed)))
    assert resumed.result.env_steps >= 256


@every_algorithm(lambda case: case.id == "ppo")
def test_an_env_that_allows_one_instance_is_built_once_and_evaluated_at_the_end(case, caplog):
    before, config = IsaacLike.built, on(case, "isaac", Probe)
    run = train(config, eval={"episodes": 6, "every_steps": 32})
    assert (IsaacLike.built, IsaacLike.alive) == (before + 1, 0)
    assert run.logged("eval/return_mean") == [(256, 3)]
    assert "evaluated only when training ends" in caplog.text
    assert differing(run.weights, train(config).weights) == []
    assert lightning_rl.evaluate(run.result.best_checkpoint, noise=[0.1]).return_mean == 3
    assert not IsaacLike.alive


def test_a_time_limit_that_the_env_cannot_take_is_refused_in_training_only():
    with pytest.raises(InputError, match=r"env\.max_episode_steps cannot truncate .* of Counter"):
        train(short(Counter, max_episode_steps=2))
    run = train(short(Counter), eval={"episodes": 5, "num_envs": 2, "max_episode_steps": 2})
    assert run.result.eval_return_mean == 2


@pytest.mark.parametrize(
    "env",
    [{"id": "lightning_rl/TorchPendulum-v0"}, {"id": "CartPole-v1", "vectorization": "native"}],
    ids=["torch", "numpy"],
)
def test_a_video_shows_one_episode_of_the_first_env(env):
    run = train(short(**env, max_episode_steps=6))
    lightning_rl.evaluate(run.result.last_checkpoint, episodes=2, video="episode.mp4")
    frames = imageio.mimread("episode.mp4")
    assert len(frames) == 6
    assert not np.array_equal(frames[0], frames[-1])


def test_an_env_that_cannot_draw_says_so():
    run = train(short("tests.support.vector_envs:Counter"))
    with pytest.raises(InputError, match="Counter cannot be recorded on video"):
        lightning_rl.evaluate(run.result.last_checkpoint, video="episode.gif")


@every_algorithm(lambda case: case.id in ACTOR_CRITICS)
def test_the_critic_learns_from_what_only_it_sees_and_the_agent_acts_without_it(case):
    config = case.on(HiddenPrize)
    config["network"] = config["network"] | {"normalize_observations": case.id in ("ppo", "sac")}
    run = train(config, case.learning, total_steps=case.learning_steps)
    agent, nothing = run.agent, torch.zeros(2, 1)
    prizes = torch.tensor([[-1.0, -1.0], [1.0, 1.0]])
    values = agent.policy.value(nothing, agent.policy.initial_state(2), prizes)
    assert values.tolist() == pytest.approx([0, 2], abs=0.2)
    assert Probe(case.actions[0]).is_high(agent.act([0.0]))


def test_a_recurrent_actor_beside_such_a_critic_is_exported_and_evaluated_alone():
    config = short("tests.support.vector_envs:HiddenPrize", kwargs={"actor_group": "actor"})
    checkpoint = train(config, network={"kind": "gru"}).result.last_checkpoint
    lightning_rl.export(checkpoint, format="onnx", out="policy.onnx")
    inputs = onnxruntime.InferenceSession("policy.onnx").get_inputs()
    assert {x.name: x.shape[1] for x in inputs} == {"observation": 1, "state": 8}
    assert lightning_rl.evaluate(checkpoint, episodes=3).length_mean == 1


@pytest.mark.parametrize(
    "network", [{"shared": True}, {"kind": "gru", "dense_critic": False}], ids=str
)
def test_a_network_that_cannot_give_the_critic_its_own_observation_is_refused(network):
    with pytest.raises(InputError, match=rf"network\.{list(network)[-1]}.* observation"):
        train(short(HiddenPrize), network=network)


@every_algorithm(lambda case: case.id == "dqn-double")
def test_an_algorithm_with_no_critic_says_that_it_leaves_that_observation_out(case, caplog):
    assert train(case.on(HiddenPrize)).rollouts[0].critic_observation is None
    assert "DQN has no use for the critic's observation" in caplog.text


@pytest.mark.parametrize("continuous", [True, False])
def test_vmas_trains_alike_whether_or_not_it_is_evaluated(continuous):
    kwargs = {"scenario": "balance", "max_steps": 10, "continuous_actions": continuous}
    config = short("vmas:make_env", kwargs=kwargs) | {"total_steps": 96}
    plain = train(config, tracking={"log_every_steps": 1})
    evaluated = train(config, eval={"episodes": 2, "every_steps": 32})
    assert {length for _, length in plain.logged("train/length")} == {10}
    assert plain.rollouts[1].truncated[1].all()
    assert not torch.equal(plain.rollouts[1].next_observation[1], plain.rollouts[1].observation[2])
    assert differing(plain.weights, plain.initial)
    assert differing(plain.weights, evaluated.weights) == []


def test_vmas_restarts_only_the_envs_that_ended():
    kwargs = {"scenario": "balance", "max_steps": 200, "n_agents": 2}
    config = short("vmas:make_env", kwargs=kwargs) | {"total_steps": 600}
    (rollout,) = train(config, algorithm={"rollout_steps": 150, "batch_size": None}).rollouts
    goes_on = (rollout.observation[1:] == rollout.next_observation[:-1]).all(-1)
    assert rollout.done.sum(1).eq(1).any()
    assert torch.equal(goes_on, ~rollout.done[:-1])


def keys_warned_of(caplog):
    return set(re.findall(r"(?:algorithm|eval|env)\.\w+|total_steps", " ".join(caplog.messages)))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("dqn", ["updates_per_rollout", "buffer_size", "batch_size", "epsilon_steps"]),
        ("ppo", ["rollout_steps", "batch_size"]),
        ("a2c", ["rollout_steps"]),
    ],
)
def test_defaults_that_make_no_sense_with_thousands_of_envs_are_named(name, keys, caplog):
    env = {"id": "lightning_rl/TorchCartPole-v0", "num_envs": 4096}
    algorithm = {"name": name} | ({"epochs": 1, "rollout_steps": 32} if name == "ppo" else {})
    train({"env": env, "algorithm": algorithm, "network": {"hidden": [4]}})
    expected = {"env.num_envs", "total_steps", *(f"algorithm.{key}" for key in keys)}
    assert keys_warned_of(caplog) == expected


def test_many_single_envs_and_too_frequent_evaluation_are_warned_of(caplog):
    config = {"env": {"id": "CartPole-v1", "num_envs": 2048}, "algorithm": {"name": "a2c"}}
    train(config, total_steps=10**7, eval={"episodes": 1}, stop_at=0)
    assert keys_warned_of(caplog) == {"env.num_envs", "env.vectorization", "eval.every_steps"}


def test_a_rollout_too_long_for_one_pass_is_learned_from_alike(monkeypatch):
    config = short("lightning_rl/TorchPendulum-v0", max_episode_steps=5) | {"total_steps": 800}
    config |= {"algorithm": PPO | {"rollout_steps": 100, "batch_size": 90}, "fast_path": False}
    config["network"] = {"hidden": [8], "normalize_observations": True}
    whole = train(config)
    monkeypatch.setattr("lightning_rl.functional.chunks._MOST_ROWS_ON_CPU", 7)
    monkeypatch.setattr("lightning_rl.algorithms.ppo._MOST_STEPS_SHUFFLED_AT_ONCE", 100)
    torch.testing.assert_close(train(config).weights, whole.weights)


def test_the_manuals_env_is_twenty_lines_and_is_learned():
    page = (Path(__file__).parents[3] / "docs" / "batched-environments.md").read_text()
    code = re.search(r"(?s)# reach\.py\n(.*?)```", page)[1]
    assert len([line for line in code.splitlines() if line.strip()]) <= 20
    Path("reach.py").write_text(code)
    Path("reach.yaml").write_text(re.search(r"(?s)# reach\.yaml\n(.*?)```", page)[1])
    run = train("reach.yaml")
    assert lightning_rl.evaluate(run.result.last_checkpoint, episodes=100).return_mean > -5
    assert np.sign(run.agent.act([0.5, -0.5])).tolist() == [-1, 1]
