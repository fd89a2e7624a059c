import gymnasium as gym
import numpy as np
import pytest

from lightning_rl.algorithms import PPO
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.interface import inspect_env
from lightning_rl.errors import InputError
from lightning_rl.schema import parse

TREASURE = "deep-sea-treasure-concave-v0"
DOWN = 1


class Runner(gym.Env):
    """For three steps, goes from 10 to 11, 13 and 16. It refills one `info`, as some envs do."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, reports_at_reset=True):
        self.reports_at_reset = reports_at_reset

    def reset(self, *, seed=None, options=None):
        self.time, self.info = 0, {"place": 10}
        return 0, self.info if self.reports_at_reset else {}

    def step(self, action):
        self.time += 1
        place = self.info["place"] + self.time
        self.info.update(place=place, fuel=np.float32(-2), upright=np.True_, label="text")
        if self.time == 3:
            self.info["episode_metrics"] = {"own": 7}
        return 0, 0.5, self.time == 3, False, self.info


def config(id=Runner, **keys):
    return parse(EnvConfig, {"id": id, **keys}, "env")


def play(env_config, action=0):
    """One episode's rewards, and its last `info`."""
    rewards, done = [], False
    with make_env(env_config) as env:
        env.reset(seed=0)
        while not done:
            _, reward, terminated, truncated, info = env.step(action)
            rewards.append(np.asarray(reward).tolist())
            done = terminated or truncated
    return rewards, info


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ({"fuel": 3, "upright": 1, "reward": 2}, [-4, -4, -4]),
        ([{"place": 2}], [22, 26, 32]),
        ("change_in_place", [1, 2, 3]),
        (["upright", {"change_in_place": 5, "fuel": 1}], [[1, 3], [1, 8], [1, 13]]),
    ],
)
def test_each_objective_is_its_weighted_sum(reward, expected):
    assert play(config(reward=reward))[0] == expected
    assert inspect_env(config(reward=reward)).reward_shape == np.shape(expected)[1:]


def test_a_change_starts_at_zero_if_reset_does_not_report_the_key():
    env = config(reward="change_in_place", kwargs={"reports_at_reset": False})
    assert play(env)[0] == [0, 2, 3]


def test_skipped_frames_add_to_the_reward():
    class Filmed(Runner):
        observation_space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)

        def reset(self, **kwargs):
            return self.observation_space.low, super().reset()[1]

        def step(self, action):
            return self.observation_space.low, *super().step(action)[1:]

    env = config(Filmed, reward=["fuel", "change_in_place"], pixels={"skip": 2, "size": 8})
    assert play(env)[0] == [[-4, 3], [-2, 3]]


def test_terms_are_reported_unweighted_for_each_episode_beside_the_envs_own_metrics():
    env = make_env(config(reward=[{"fuel": 10}, {"change_in_place": 5}]))
    for _ in range(2):
        env.reset()
        *_, info = [env.step(0)[4] for _ in range(3)]
        assert info["episode_metrics"] == {"own": 7, "fuel": -6, "change_in_place": 6}


@pytest.mark.parametrize(
    ("reward", "problem"),
    [
        ({"feul": 1}, "'feul' is unknown (did you mean 'fuel'?)"),
        (["fuel", "change_in_plaice"], "'plaice' is unknown (did you mean 'place'?)"),
        ("label", "'label' is not a number"),
    ],
)
def test_a_bad_key_is_refused_before_training_with_the_keys_on_offer(reward, problem):
    with pytest.raises(InputError) as error:
        PPO(env={"id": Runner, "reward": reward})
    assert f"{problem}; the env offers fuel, place, reward, upright" in str(error.value)


@pytest.mark.parametrize("reward", [[{}], ["fuel", {}], {"fuel": "much"}, {"fuel": float("nan")}])
def test_an_objective_needs_terms_with_finite_weights(reward):
    with pytest.raises(InputError, match=r"env\.reward"):
        config(reward=reward)


def test_a_vector_reward_can_be_reordered():
    assert play(config(TREASURE, reward=["reward_1", "reward_0"]), DOWN)[0] == [[-1, 1]]


def test_a_scalar_algorithm_says_how_to_scalarise_and_the_advice_works():
    with pytest.raises(InputError, match=r"env\.reward: \{reward_0: 1, reward_1: 1\}"):
        PPO(env=TREASURE)
    agent = PPO(env={"id": TREASURE, "reward": {"reward_0": 3, "reward_1": 1}})
    assert play(agent.env, DOWN)[0] == [2]


def test_a_scalar_algorithm_given_ranked_terms_says_to_merge_them():
    with pytest.raises(InputError, match=r"env\.reward: \{fuel: 2, place: 1\}"):
        PPO(env={"id": Runner, "reward": [{"fuel": 2}, "place"]})


def test_a_wrapper_that_scalarises_overrides_the_reward_space():
    wrapper = {"class_path": "mo_gymnasium.wrappers.LinearReward"}
    assert inspect_env(config(TREASURE, wrappers=[wrapper])).reward_shape == ()


def test_any_ant_reports_where_it_ended_and_the_parts_of_its_reward():
    pytest.importorskip("mujoco")
    action = np.full(8, 0.25)
    rewards, info = play(config("Ant-v5", max_episode_steps=4), action)
    metrics = info["episode_metrics"]
    assert metrics["x_position"] == info["x_position"]
    assert (metrics["reward_survive"], metrics["terminated"]) == (4, False)
    assert metrics["reward_ctrl"] == pytest.approx(-4 * 0.5 * 8 * 0.25**2)
    parts = [value for key, value in metrics.items() if key.startswith("reward_")]
    assert sum(parts) == pytest.approx(sum(rewards))
