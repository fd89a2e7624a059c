from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import lightning_rl
from lightning_rl.algorithms import LexicographicPPO
from lightning_rl.data.checkpoint import SECTION
from lightning_rl.errors import InputError
from tests.support.runs import train

# Treasure and time. Neither objective alone picks one route, and any sum of the two in which both
# count can prefer the middle one.
ROUTES = np.array([[10, -9], [10, -6], [8, -2], [1, -1], [0, -1]], float)
QUICK = {"name": "lexicographic_ppo", "rollout_steps": 8, "batch_size": None, "lr": 0.02}


class Routes(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(len(ROUTES))
    reward_space = gym.spaces.Box(-10, 10, (2,))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.pay(action), True, False, {}

    def pay(self, action):
        return ROUTES[action]


class Dial(Routes):
    """The first objective is highest at -0.5 and the second at 0.5, each with a slope of 1."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def pay(self, action):
        return -np.abs(action[0] - np.array([-0.5, 0.5]))


def learn(env, order, steps, **settings):
    config = {"id": env, "num_envs": 16, "reward": [f"reward_{i}" for i in order]}
    sections = {"env": config, "algorithm": QUICK | settings, "network": {"hidden": [8]}}
    return train(sections, total_steps=steps)


@pytest.mark.parametrize(("order", "answer"), [((0, 1), [10, -6]), ((1, 0), [-1, 1])])
def test_it_finds_the_exact_answer_for_each_order(order, answer):
    run = learn(Routes, order, 8000, lr=0.005, entropy_weight=0.1, relative_slack=0.02)
    scores = lightning_rl.evaluate(run.result.last_checkpoint, episodes=1).metrics
    assert [scores["return_0"], scores["return_1"]] == answer
    assert run.result.fast_path == "native"


@pytest.mark.parametrize(("order", "slack"), [((0, 1), 0.3), ((1, 0), 0.6)])
def test_a_lower_objective_gets_most_of_the_slack_of_the_one_above_and_no_more(order, slack):
    settings = {"slack": slack, "relative_slack": 0, "sigma": 0.05, "stage_shares": [1, 3]}
    run = learn(Dial, order, 10_000, **settings, lr=0.01, lr_schedule="linear")
    given_up = -Dial().pay(run.agent.act(np.ones(1, np.float32)))[order[0]]
    assert 0.6 * slack < given_up < 1.3 * slack


def priorities_with(slack, window):
    ranked = {"id": Routes, "reward": ["reward_0"] * len(slack)}
    algorithm = LexicographicPPO(ranked, slack=slack, relative_slack=0, return_window=window)
    return algorithm.make_objective()


def test_weights_follow_the_stage_and_a_shortfall_raises_its_multiplier():
    priorities = priorities_with([1, 1, 0], window=1)

    def weights(stage, *returns):
        priorities.update(stage, torch.ones(1), torch.tensor(returns))
        return priorities.weights.tolist()

    assert weights(0, 10.0, 50.0, 0.0) == [1, 0, 0]
    content = weights(1, 10.0, 1.0, 0.0)
    assert 0 == content[2] < content[0] < weights(1, 8.0, 9.0, 0.0)[0]
    # Neither the 50 from before its stage nor the 9 that cost the first too much is a best.
    assert priorities.best[:2].tolist() == [10, 1]
    before = priorities.log_multiplier[0].item()
    assert weights(0, 8.0, 9.0, 0.0)[1] > 0  # as after a resume with more steps
    assert priorities.log_multiplier[0] == pytest.approx(before + 0.1)


def test_an_objective_is_held_even_if_its_stage_saw_few_episodes():
    priorities = priorities_with([1, 0], window=100)
    for earned in (10.0, 0.0):
        priorities.update(1, torch.ones(1), torch.tensor([earned, 0]))
    assert priorities.best[0] == 10
    assert priorities.weights[0] > 0.85


def test_bests_from_another_reward_hold_no_fine_tuned_or_resumed_run():
    first = learn(Routes, (0, 1), 512).result.last_checkpoint
    turned = {"env": {"id": Routes, "num_envs": 16, "reward": ["reward_1", "reward_0"]}}
    sections = {"algorithm": QUICK, "network": {"hidden": [8]}, "total_steps": 256}
    tuned = train(turned, sections, init_from=first)
    resumed = train(turned, resume=first, total_steps=640)
    assert tuned.weights["_objective.best"][0] < 0 > resumed.weights["_objective.best"][0]


class Locked(Routes):
    def __init__(self, token):
        self.token = token


@pytest.mark.parametrize("is_older", [False, True])
def test_a_resume_keeps_the_bests_unless_the_task_has_changed(is_older, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    env = {"id": Locked, "num_envs": 16, "kwargs": {"token": "${oc.env:TOKEN}"}}
    first = train(env=env, algorithm=QUICK, network={"hidden": [8]}, total_steps=512)
    path, best = first.result.last_checkpoint, first.weights["_objective.best"][0]
    assert b"hunter2" not in Path(path).read_bytes()
    if is_older:
        saved = torch.load(path)
        older = {"name": "Locked", "kwargs": {"token": "hunter2"}, "max_episode_steps": None}
        saved[SECTION] |= {"task": older | {"reward": []}, "format_version": 1}
        torch.save(saved, path)

    def resumed_best(**changes):
        checkpoint = torch.load(path)
        algorithm = LexicographicPPO(
            env | {"kwargs": {"token": "hunter2"}} | changes, network={"hidden": [8]}
        )
        algorithm.on_load_checkpoint(checkpoint)
        return checkpoint["state_dict"]["_objective.best"][0]

    assert resumed_best(num_envs=4) == best > 0
    assert resumed_best(max_episode_steps=5) < 0
    if not is_older:
        assert resumed_best(wrappers=[gym.wrappers.OrderEnforcing]) < 0


def test_one_objective_and_a_list_of_the_wrong_length_are_refused():
    with pytest.raises(InputError, match="returns a scalar reward"):
        LexicographicPPO("CartPole-v1")
    with pytest.raises(InputError, match="slack lists 3 values, and Routes has 2"):
        LexicographicPPO(Routes, slack=[1, 1, 1])
