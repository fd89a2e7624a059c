"""What BC and IQL learn, runs with no env, and datasets as a start for other algorithms."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import stats

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import BC, IQL
from lightning_rl.functional.losses import expectile_loss
from tests.support.datasets import random_episode, write_with_minari
from tests.support.envs import Drift, OneState, Probe
from tests.support.runs import differing, learned, retrained, train, train_on

SMALL = {"network": {"hidden": [8]}}
RAW = {"normalize_rewards": False}


def test_the_expectile_loss_is_least_at_the_expectile():
    samples = torch.from_numpy(np.random.default_rng(0).exponential(size=50))
    for tau in (0.1, 0.5, 0.7):
        value = torch.tensor(stats.expectile(samples, tau), requires_grad=True)
        expectile_loss(samples - value, tau).mean().backward()
        assert value.grad.item() == pytest.approx(0, abs=1e-6)


class Bandit(OneState):
    def __init__(self, actions="discrete"):
        super().__init__(actions, length=1)

    def pay(self, action):
        return float(self.is_high(action))


@pytest.mark.parametrize(
    ("settings", "odds"),
    [({"name": "bc"}, 1 / 3), ({"name": "iql", "beta": 2.0, "tau": 0.5, **RAW}, np.exp(2) / 3)],
)
def test_the_policy_is_the_datas_with_each_action_weighted_by_its_advantage(settings, odds):
    """One action in four pays 1. The paper's optimum is pi(a) ~ data(a) exp(beta Q(a))."""
    episodes = [random_episode(Bandit(), 0, lambda _, x=x: x) for x in (10, 10, 10, 11)]
    name = write_with_minari("x-v0", Bandit(), episodes)
    run = train(SMALL, algorithm=settings | {"lr": 0.03}, dataset=name, total_steps=200)
    policy = run.agent.policy
    inputs = torch.ones(1, 1), policy.initial_state(1)
    assert policy.actor_outputs(*inputs)[0].diff().exp().item() == pytest.approx(odds, rel=0.1)
    if settings["name"] == "iql":
        assert policy.value(*inputs).item() == pytest.approx(
            stats.expectile([0, 0, 0, 1], 0.7), abs=0.02
        )
    assert run.result.env_steps == run.algorithm.global_step == 200


def test_cloning_gives_actions_in_the_envs_units_from_observations_in_any():
    def expert(observation):
        return np.float32([np.clip(2.5 + 0.2 * (observation[1] - 1000), 0, 5), 0.5])

    name = write_with_minari("x-v0", Drift("box", offset=1000), 10, expert)
    run = train(SMALL, algorithm={"name": "bc", "lr": 0.05}, dataset=name, total_steps=300)
    assert run.agent.act([1000, 1002]) == pytest.approx([2.9, 0.5], abs=0.1)
    assert run.agent.policy.head.log_sigma.min() >= -5
    assert run.result.fast_path == "native"


@pytest.mark.parametrize("is_recorded", [False, True])
def test_with_no_env_to_be_had_a_run_trains_resumes_loads_and_exports(is_recorded, caplog):
    write_with_minari("x-v0", gym.make("CartPole-v1"), 2, without_env=not is_recorded)
    metadata = Path("x-v0/data/metadata.json")
    text = metadata.read_text().replace("CartPole-v1", "Lab-v0")
    metadata.write_text(text.replace("gymnasium.envs.classic_control", "absent"))
    stopped = train(
        SMALL, algorithm="bc", dataset="x-v0", total_steps=6, eval={"episodes": 2}, stop_at=2
    )
    assert "nothing is evaluated" in caplog.text
    assert ("cannot be built here" in caplog.text) == is_recorded
    result = train(resume=stopped.result.last_checkpoint).result
    assert (result.env_steps, result.eval_return_mean) == (6, None)
    shutil.rmtree("x-v0")
    assert lightning_rl.load(result.last_checkpoint).act(np.zeros(4)) in (0, 1)
    assert lightning_rl.evaluate(result, ["env.id=CartPole-v1"], episodes=1).return_mean > 5
    with pytest.raises(InputError, match="there is no env to play in"):
        lightning_rl.evaluate(result)
    if is_recorded:
        lightning_rl.export(result.last_checkpoint, format="onnx", out="policy.onnx")
        assert Path("policy.onnx").stat().st_size


def test_a_dataset_may_move_between_a_stop_and_a_resume_but_not_change():
    config = SMALL | {"algorithm": "bc", "total_steps": 6}
    config["dataset"] = {"path": write_with_minari("x-v0", Drift(), 2)}
    whole, stopped = train(config), train(config, stop_at=2).result.last_checkpoint
    Path("x-v0").rename("moved")
    write_with_minari("x-v0", Drift(), 3)
    with pytest.raises(InputError, match="does not hold the steps that this run was learning"):
        train(resume=stopped)
    assert differing(train(resume=stopped, dataset="moved").weights, whole.weights) == []


def test_the_rewards_unit_does_not_change_what_iql_learns():
    def weights(unit):
        env = gym.wrappers.TransformReward(Bandit(), lambda reward: unit * reward)
        episodes = [random_episode(env, 0, lambda _, x=x: x) for x in (10, 11)]
        dataset = write_with_minari(f"unit{unit}-v0", Bandit(), episodes)
        return train(SMALL, algorithm="iql", dataset=dataset, total_steps=20).weights

    assert not retrained(weights(1), weights(2))


@pytest.mark.parametrize(("name", "settings"), [("bc", {}), ("iql", RAW), ("iql", {})])
def test_ppo_starts_out_as_the_clone_and_keeps_the_units_of_any_values(name, settings):
    dataset = write_with_minari("x-v0", gym.make("Pendulum-v1", max_episode_steps=9), 2)
    clone = train(algorithm={"name": name, **settings}, dataset=dataset, total_steps=3)
    ppo = {"algorithm": {"name": "ppo", "rollout_steps": 2}, "env": "Pendulum-v1", "total_steps": 1}
    run = train(ppo, init_from=clone.result.last_checkpoint)
    own = [x for x in run.initial if x.startswith("policy.")]
    assert all(torch.equal(run.initial[x], clone.weights[x]) for x in own)
    assert learned(run.weights).keys() & own <= set(differing(run.weights, run.initial))
    assert (clone.algorithm.normalization is not None) == (name == "iql" and settings != RAW)
    if clone.algorithm.normalization is not None:
        units, source = run.algorithm.settings.normalize_rewards, clone.algorithm.normalization
        assert (units.baseline, units.spread) == (source.baseline, source.spread)
    assert (run.algorithm.normalization is not None) == (name == "bc")


def test_a_dataset_is_asked_for_or_refused_where_it_has_to_be():
    dataset = write_with_minari("x-v0", Probe(), 2)
    for config, message in [
        ({"algorithm": "iql"}, "dataset.path is required"),
        ({"algorithm": "bc", "env": Probe}, "dataset.path is required"),
        ({"algorithm": "ppo", "env": Probe, "dataset": dataset}, "as init_from"),
        (
            {
                "algorithm": {"name": "dqn", "federation": {"clients": 2}},
                "env": Probe,
                "dataset": dataset,
            },
            "not federated",
        ),
        (
            {"algorithm": {"name": "dqn", "buffer_size": 5}, "env": Probe, "dataset": dataset},
            "has 6 steps, more",
        ),
        ({"algorithm": "bc", "dataset": {"pth": dataset}}, "did you mean 'path'"),
        ({"algorithm": "bc", "dataset": dataset, "network": {"kind": "gru"}}, "network.kind"),
    ]:
        with pytest.raises(InputError, match=message):
            train(config)
    episode = random_episode(Probe(), 0) | {"rewards": np.ones((3, 2))}
    assert BC(dataset=write_with_minari("two-v0", Probe(), [episode]))
    with pytest.raises(InputError, match="has a vector of rewards"):
        IQL(dataset="two-v0")


def test_hindsight_relabels_a_datasets_steps():
    env = gym.make("lightning_rl/BitFlipping-v0", bits=6)
    config = {"algorithm": {"name": "dqn", "her": True, "her_ratio": 1.0}, "total_steps": 1}
    config["env"] = {"id": env.spec.id, "kwargs": {"bits": 6}, "num_envs": 1}
    algorithm = train(config, dataset=write_with_minari("x-v0", env, 10)).algorithm
    assert (algorithm.dataset.reward == 0).float().mean() < 0.1
    assert len(algorithm.replay) == len(algorithm.dataset) + 4
    assert (algorithm.replay.sample(200).reward == 0).float().mean() > 0.3


class Marked(Probe):
    def observe(self):
        return np.float32([100 + self.t])


def test_replay_begins_with_the_dataset_and_no_return_crosses_from_one_episode_to_another():
    settings = {"name": "dqn", "variant": "bootstrapped", "n_step": 2, "gamma": 0.5}
    settings |= {"reward_scale": 2.0, "rollout_steps": 1}
    dataset = write_with_minari("x-v0", Marked(), 5)
    run = train(
        algorithm=settings, env={"id": Probe, "num_envs": 2}, dataset=dataset, total_steps=1
    )
    assert len(run.algorithm.replay) == 15 + 1 + 2  # one is repeated, to give both envs as many
    batch = run.algorithm.replay.sample(500)
    fields = batch.observation[:, 0], batch.next_observation[:, 0], batch.reward, batch.discount
    assert set(map(tuple, torch.stack(fields, 1).tolist())) == {
        *((100, 102, 3, 0.25), (101, 103, 3, 0), (102, 103, 2, 0)),
        *((100, 101, 2, 0.5), (101, 102, 2, 0.5)),  # where a stretch is cut
        (0, 1, 2, 0.5),
    }


def test_a_buffer_that_was_not_saved_is_seeded_again_and_cut_off_from_the_live_episode():
    settings = {"name": "dqn", "n_step": 3, "rollout_steps": 2, "save_buffer": False}
    config = {"algorithm": settings, "env": {"id": Probe, "num_envs": 1}, "total_steps": 2}
    saved = train(config, dataset=write_with_minari("x-v0", Marked(), 1)).result.last_checkpoint
    batch = train(resume=saved, total_steps=4).algorithm.replay.batch(np.arange(3))
    assert batch.next_observation.flatten().tolist() == [103] * 3


def test_ranks_share_out_the_dataset_and_a_resumed_run_is_not_seeded_again():
    settings = {"name": "sac", "learning_starts": 0, "batch_size": 8, "updates_per_rollout": 1}
    config = SMALL | {"algorithm": settings, "total_steps": 48}
    config["env"] = {"id": Drift, "num_envs": 4, "kwargs": {"actions": "box"}}
    config["dataset"] = write_with_minari("x-v0", Drift("box", offset=50), 4)
    config["network"] = config["network"] | {"normalize_observations": True}
    whole, stopped = train(config), train(config, stop_at=16)
    assert differing(train(resume=stopped.result.last_checkpoint).weights, whole.weights) == []
    first, second = train_on(2, config)
    assert differing(first.weights, second.weights) == []
    assert first.weights["policy.normalizer.count"] == len(whole.algorithm.replay) > 48
    saved = torch.load(first.result.last_checkpoint)["lightning_rl"]["local"]["ranks"]
    held = torch.cat([torch.cat(x["replay"]["ring"]["fields"]["observation"]) for x in saved])
    assert (held[:, 1] > 25).sum() - len(whole.algorithm.dataset) in range(4)
    assert len(held[held[:, 1] > 25].unique(dim=0)) == len(whole.algorithm.dataset)
