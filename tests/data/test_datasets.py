"""Minari reads what `collect` writes, and we read, or refuse by name, what Minari writes."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import data_equivalence

import lightning_rl
from lightning_rl import InputError, RunError
from lightning_rl.algorithms import BC, IQL
from lightning_rl.envs.observations import ObservationCodec
from tests.algorithms.test_masks import Doors
from tests.support.commands import command
from tests.support.datasets import random_episode, write_with_minari
from tests.support.envs import OBSERVATION_SPACES, Drift, Faulty, Probe, Sampled
from tests.support.runs import train

pytestmark = pytest.mark.quick


def checkpoint(env, **section):
    settings = {"name": "a2c", "rollout_steps": 2, "normalize_rewards": False}
    network = {"hidden": [4], "normalize_observations": False}
    config = {"algorithm": settings, "env": {"id": env, **section}, "network": network}
    return train(config, total_steps=1).result.last_checkpoint


@pytest.fixture(autouse=True)
def store_is_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def test_minari_opens_what_the_command_wrote_and_recovers_its_env():
    saved = checkpoint("Pendulum-v1", kwargs={"g": 4.0}, max_episode_steps=6)
    Path("swings").mkdir()
    arguments = "collect", "--checkpoint", saved, "--episodes", 5, "--out", "swings"
    result = command(*arguments, "eval.num_envs=2", "--json").json
    dataset, agent = minari.load_dataset("swings"), lightning_rl.load(saved)
    assert (result["steps"], dataset.spec.total_steps, dataset.total_episodes) == (30, 30, 5)
    assert result["return_mean"] == pytest.approx(np.mean([x.rewards.sum() for x in dataset]))
    assert len({x.observations[0, 0] for x in dataset}) == 5
    env = dataset.recover_environment()
    for episode in dataset:
        env.reset()
        x, y, speed = episode.observations[0]
        env.unwrapped.state = np.array([np.arctan2(y, x), speed])
        played = [env.step(action) for action in episode.actions]
        for stored, column in zip(
            (episode.observations[1:], episode.rewards, episode.terminations, episode.truncations),
            zip(*played, strict=True),
            strict=False,
        ):
            np.testing.assert_allclose(stored, np.array(column), atol=1e-4)
        np.testing.assert_allclose(
            episode.actions, agent.act_batch(episode.observations[:-1]), atol=1e-6
        )
    assert (BC(dataset="swings").env.kwargs, BC(dataset="swings").env.max_episode_steps) == (
        {"g": 4.0},
        6,
    )

    again = command(*arguments)
    assert (again.status, minari.load_dataset("swings").total_episodes) == (2, 5)
    assert "swings already exists" in again.stderr


def nth(stored, t):
    if isinstance(stored, dict):
        return {key: nth(part, t) for key, part in stored.items()}
    return tuple(nth(part, t) for part in stored) if isinstance(stored, tuple) else stored[t]


class Repeating(Sampled):
    def observe(self):
        self.observation_space.seed(self.t)
        return self.observation_space.sample()


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        ("discrete", "multi_discrete"),
        ("image", "discrete"),
        ("tuple", "multi_binary"),
        ("nested", "box"),
    ],
)
def test_every_kind_of_space_is_stored_as_the_env_gave_it_and_read_back(observations, actions):
    kinds = {"observations": observations, "actions": actions}
    lightning_rl.collect(
        checkpoint(Repeating, kwargs=kinds), episodes=1, out="x", random_fraction=1
    )
    (episode,), env = minari.load_dataset("x"), Repeating(**kinds)
    read, codec = BC(dataset="x"), ObservationCodec(OBSERVATION_SPACES[observations])
    for env.t in range(6):
        shown, stored = env.observe(), nth(episode.observations, env.t)
        assert data_equivalence(stored, shown, exact=True)
        assert np.array_equal(read.dataset.observation[env.t], codec.encode(shown))
    assert all(env.action_space.contains(action) for action in episode.actions)
    np.testing.assert_allclose(
        read.policy.actions.decode(read.dataset.action), episode.actions, atol=1e-6
    )


@pytest.mark.parametrize("vectorization", ["auto", "native"])
def test_episodes_of_uneven_length_stay_whole_and_the_random_share_differs(vectorization):
    saved = checkpoint("CartPole-v1", vectorization=vectorization)
    result = lightning_rl.collect(
        saved, ["eval.num_envs=3"], episodes=10, out="x", random_fraction=0.3
    )
    dataset, agent = minari.load_dataset("x"), lightning_rl.load(saved)
    assert dataset.total_steps == result.steps == round(10 * result.return_mean)
    for episode in dataset:
        assert episode.terminations.nonzero()[0].tolist() == [len(episode) - 1]
        position, speed = episode.observations[:, :2].T
        assert np.diff(position) == pytest.approx(0.02 * speed[:-1], abs=1e-6)
    is_own = [np.array_equal(x.actions, agent.act_batch(x.observations[:-1])) for x in dataset]
    assert is_own == [True] * 7 + [False] * 3


def test_masks_are_stored_learned_under_and_needed_by_replay():
    lightning_rl.collect(checkpoint(Doors), episodes=3, out="doors")
    run = train(algorithm="bc", dataset="doors", total_steps=2, eval={"episodes": 1})
    assert run.logged("loss/policy") == [(2, 0)]  # only one door is ever open
    assert run.agent.policy.expects_mask
    seeded = train(algorithm="dqn", env=Doors, dataset="doors", total_steps=1).algorithm
    assert (seeded.replay.sample(50).next_action_mask.sum(-1) == 1).all()
    with pytest.raises(InputError, match="has no action masks"):
        train(algorithm="dqn", env=Doors, dataset=write_with_minari("plain-v0", Probe()))


def test_a_mask_is_also_found_in_the_observation():
    class Showing(Probe):
        observation_space = gym.spaces.Dict(action_mask=gym.spaces.MultiBinary(2))

        def observe(self):
            return {"action_mask": np.int8([1, self.t % 2])}

    masks = BC(dataset=write_with_minari("x-v0", Showing(), 1, lambda _: 10)).dataset.action_mask
    assert masks[:, 0].tolist() == [[True, False], [True, True]] * 2


def test_a_collection_that_fails_leaves_nothing():
    saved = checkpoint(Faulty, kwargs={"at": 10})  # in the second episode
    with pytest.raises(RunError, match="non-finite"):
        lightning_rl.collect(saved, ["eval.num_envs=1"], episodes=2, out="data/x")
    assert not list(Path("data").iterdir())
    for wrong in ({"episodes": 0}, {"episodes": 1, "random_fraction": 1.5}):
        with pytest.raises(InputError, match="must be"):
            lightning_rl.collect(saved, out="data/x", **wrong)


def test_an_environment_variable_is_kept_out_of_a_dataset(monkeypatch):
    monkeypatch.setenv("SECRET", "given")
    saved = checkpoint(Doors, kwargs={"last_mask": "${oc.env:SECRET}"})
    lightning_rl.collect(saved, episodes=1, out="x")
    assert "given" not in Path("x/data/metadata.json").read_text()


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minaris_own_dataset_is_read_by_id_with_its_env_and_wrappers(data_format, monkeypatch):
    env = gym.make("Pendulum-v1", g=3.0, max_episode_steps=4)
    env = gym.wrappers.ClipReward(env, -1.0, 0.0)
    write_with_minari("team/swings-v2", env, 3, data_format=data_format)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    run = train(algorithm="iql", dataset="team/swings-v2", total_steps=2, eval={"episodes": 2})
    assert (run.algorithm.env.kwargs, run.algorithm.env.max_episode_steps) == ({"g": 3.0}, 4)
    assert -4 <= run.result.eval_return_mean <= 0
    second = minari.load_dataset("team/swings-v2")[1]
    steps = run.algorithm.dataset.transitions(torch.arange(4, 8), "cpu")
    assert np.array_equal(steps.observation, second.observations[:-1])
    assert np.array_equal(steps.next_observation, second.observations[1:])
    assert np.allclose(2 * steps.action, second.actions)
    assert np.allclose(steps.reward, second.rewards)
    assert not steps.terminated.any()
    assert BC({"kwargs": {"g": 5.0}}, dataset="team/swings-v2").env.max_episode_steps == 4


def test_a_dict_is_read_by_name_whatever_order_the_env_has():
    class Unsorted(Probe):
        observation_space = gym.spaces.Dict(
            [("z", gym.spaces.Box(0, 9, (1,))), ("a", gym.spaces.Discrete(2))]
        )

        def observe(self):
            return {"z": np.float32([7]), "a": 1}

    name = write_with_minari("x-v0", Unsorted(), 1)
    assert BC(Unsorted, dataset=name).dataset.observation[0].tolist() == [7, 0, 1]


def changed(field, value):
    def change(episode):
        episode[field] = episode[field].astype(float)
        episode[field][2] = value

    return change


@pytest.mark.parametrize(
    ("actions", "change", "message"),
    [
        ("box", changed("observations", np.nan), "observation is not finite at step 2: nan"),
        ("box", changed("observations", 1e300), "observation is not finite at step 2"),
        ("box", changed("actions", np.inf), "action is not finite at step 2"),
        ("box", changed("rewards", -np.inf), "reward is not finite at step 2"),
        ("discrete", changed("actions", 12), r"action is not in Discrete\(2, start=10\) at step 2"),
        (
            "discrete",
            lambda x: x.update(infos={"action_mask": np.ones((2, 2))}),
            "there are 2 action masks",
        ),
        ("discrete", changed("actions", 10.5), "action is not in Discrete"),
        (
            "box",
            lambda x: x.update(observations=x["observations"][1:]),
            "observation has the shape",
        ),
    ],
)
def test_a_bad_value_is_refused_with_its_episode_and_step(actions, change, message):
    episodes = [random_episode(Drift(actions), seed) for seed in range(2)]
    change(episodes[1])
    with pytest.raises(InputError, match=f"dataset x-v0 cannot be used: in episode 1, {message}"):
        IQL(dataset=write_with_minari("x-v0", Drift(actions), episodes))


def test_an_action_beyond_its_bounds_is_clipped_with_a_warning(caplog):
    changed("actions", 9)(episode := random_episode(Drift("box"), 0))
    algorithm = BC(dataset=write_with_minari("x-v0", Drift("box"), [episode]))
    assert algorithm.dataset.action[2].tolist() == [1, 1]
    assert "1 actions of the dataset x-v0 lie outside" in caplog.text


def test_an_ending_in_the_middle_of_a_recording_starts_another_episode():
    episode = random_episode(Probe(length=5), 0) | {"terminations": np.arange(5) == 1}
    dataset = BC(dataset=write_with_minari("x-v0", Probe(), [episode])).dataset
    assert dataset.episode_step.tolist() == [0, 1, 0, 1, 2]
    assert dataset.truncated.tolist() == [False] * 4 + [True]


def recount(**counts):
    def damage(data):
        file = data / "metadata.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | counts))

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: shutil.rmtree(data.parent), "does not exist"),
        (shutil.rmtree, "is not a Minari dataset"),
        (lambda data: (data / "metadata.json").write_text("{"), "is damaged"),
        (lambda data: (data / "main_data.hdf5").unlink(), "is damaged"),
        (
            lambda data: (x := data / "main_data.hdf5").write_bytes(x.read_bytes()[:3000]),
            "is damaged",
        ),
        (recount(total_episodes=3), "is damaged.* in episode 2"),
        (recount(total_steps=7), "cannot be used: it holds 6 of its 7 steps"),
        (recount(total_steps=10**13), "cannot be used: its observations need"),
    ],
)
def test_a_missing_or_damaged_dataset_is_refused_by_name(damage, message):
    damage(Path(write_with_minari("x-v0", Probe(), 2), "data"))
    with pytest.raises(InputError, match=f"the dataset x-v0 {message}"):
        train(algorithm="bc", dataset="x-v0")


def test_an_empty_dataset_is_refused():
    with pytest.raises(InputError, match="the dataset x-v0 is empty"):
        BC(dataset=write_with_minari("x-v0", Probe(), 0))


@pytest.mark.parametrize("algorithm", ["bc", "sac"])
@pytest.mark.parametrize("env", [Drift("unbounded"), Probe("box")], ids=["actions", "observations"])
def test_spaces_that_differ_from_the_envs_are_refused(algorithm, env):
    config = {"algorithm": algorithm, "env": {"id": Drift, "kwargs": {"actions": "box"}}}
    with pytest.raises(InputError, match=r"the dataset x-v0 has observations in .*, but Drift has"):
        train(config, dataset=write_with_minari("x-v0", env, 1))
