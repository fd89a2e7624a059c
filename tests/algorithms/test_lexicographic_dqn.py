import gymnasium as gym
import numpy as np
import pytest
import torch

import lightning_rl
from lightning_rl.algorithms import LexicographicDQN
from lightning_rl.algorithms.lexicographic_dqn import LossGate
from lightning_rl.errors import InputError
from tests.conformance.cases.dqn import DQN
from tests.support.envs import Probe
from tests.support.runs import differing, train

MENU = np.array(
    [
        [1.0, 0, 1, 1],  # the first objective's own choice
        [0.8, 1, 0, 1],
        [0.8, 1, 1, 0],
        [0.8, 1, 1, 0.5],  # what is left when each objective has had its say
        [0.0, 2, 2, 2],  # what all but the first would like
    ]
)


class Menu(gym.Env):
    """Pays nothing for its first step, and the chosen row of `MENU` for its second."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(len(MENU))
    reward_space = gym.spaces.Box(0, 2, (4,))

    def reset(self, *, seed=None, options=None):
        self.is_served = False
        return 0, {}

    def step(self, action):
        is_last, self.is_served = self.is_served, True
        return 1, MENU[action] * is_last, is_last, False, {}


def learn_menu(steps=3200, sections=None, **settings):
    algorithm = {**DQN, "name": "lexicographic_dqn", "buffer_size": 1000, "epsilon_end": 1}
    config = {"env": Menu, "algorithm": algorithm | settings, "network": {"hidden": [32]}}
    return train(config, sections or {}, total_steps=steps)


def start_values(agent, observation):
    """Each objective's Q of the action that the agent takes."""
    encoded = torch.from_numpy(agent.policy.observations.encode(observation))
    values = agent.policy.values(encoded.unsqueeze(0))
    return values[0, 0, :, 0, agent.act(observation)].tolist()


@pytest.mark.parametrize("variant", ["plain", "double"])
def test_each_objective_chooses_and_bootstraps_within_what_those_above_allow(variant):
    run = learn_menu(slack=0.4, gamma=[0.9, 0.8, 0.7, 0.6], variant=variant)
    assert run.agent.act(1) == 3
    assert start_values(run.agent, 0) == pytest.approx([0.9, 0.8, 0.7, 0.6 * 0.5], abs=0.03)
    assert all(run.logged(f"loss/q_{i}") and run.logged(f"train/return_{i}") for i in range(4))
    scores = lightning_rl.evaluate(run.result.last_checkpoint, episodes=1).metrics
    assert [scores[f"return_{i}"] for i in range(4)] == MENU[3].tolist()


@pytest.mark.parametrize(
    ("settings", "action"),
    [
        ({"slack": [0.1, 0.4, 0.4, 0], "reward_scale": 0.25}, 0),  # slack is in the env's units
        ({"slack": 0, "relative_slack": 0.4}, 3),
    ],
)
def test_the_slack_decides_whether_lower_objectives_have_a_say(settings, action):
    assert learn_menu(**settings).agent.act(1) == action


class StartAnywhere(gym.Wrapper):
    """Puts the submarine in any open water, which spares a test the long search for treasure."""

    def reset(self, **kwargs):
        self.env.reset(**kwargs)
        sea = self.unwrapped
        sea.current_state = sea.np_random.choice(np.argwhere(sea.sea_map == 0)).astype(np.int32)
        return sea.current_state.copy(), {}


def learn_treasure(steps, env=None, **settings):
    """The agent, and its returns in the env as it is registered."""
    agent = train(
        "lexicographic_dqn/deep_sea_treasure",
        total_steps=steps,
        env={"num_envs": 8, **(env or {})},
        algorithm={"prioritized": False, "target_every_steps": 8, **settings},
        eval={"episodes": 0},
    ).agent
    sea = gym.make("deep-sea-treasure-concave-v0", disable_env_checker=True)
    (observation, _), total, done = sea.reset(), 0, False
    while not done:
        observation, reward, terminated, truncated, _ = sea.step(agent.act(observation))
        total, done = total + reward, terminated or truncated
    return agent, total.tolist()


def test_time_first_takes_the_nearest_treasure():
    env = {"reward": ["reward_1", "reward_0"]}
    assert learn_treasure(1000, env, learning_starts=200, lr=0.03)[1] == [1, -1]


def test_time_finds_the_shortest_way_when_treasure_tolerates_wasted_steps():
    reward = [{"reward_0": 0.1}, "reward_1"]  # values of like size, for one learning rate
    env = {"wrappers": [StartAnywhere], "max_episode_steps": 3, "reward": reward}
    pace = {"learning_starts": 3000, "rollout_steps": 1, "updates_per_rollout": 1, "lr": 0.12}
    agent, returns = learn_treasure(
        15_000, env, slack=[1, 0], reward_scale=1, epsilon_end=1, **pace
    )
    assert returns == [124, -19]
    treasure, time = agent.policy.values(torch.zeros(1, 2))[0, 0, :, 0]
    up, right = 0, 3  # at the start, up wastes a step
    assert treasure[right] - treasure[up] < 1
    assert time[right].item() == pytest.approx(-(1 - 0.99**19) / (1 - 0.99), rel=0.05)


def test_exploring_is_uniform_among_the_survivors_and_obeys_the_mask():
    policy = LexicographicDQN(env=Menu, slack=[0.4, 0.4, 0.4, 1]).policy
    values = torch.tensor(MENU.T).expand(1, 2000, -1, -1).unsqueeze(3)
    generator, state = torch.Generator().manual_seed(0), policy.initial_state(2000)

    def shares(allowed):
        choice, _ = policy.choose(values, state, allowed, generator)
        return (choice.flatten().bincount(minlength=5) / 2000).tolist()

    assert shares(None) == pytest.approx([0, 0, 0.5, 0.5, 0], abs=0.04)
    assert shares(torch.tensor([[[True, True, False, False, True]]])) == [0, 1, 0, 0, 0]


def test_a_closed_gate_leaves_the_lower_objectives_untrained():
    run = learn_menu(steps=96, loss_gate=1e-9)
    before, after = (x["policy.q.readout.weight"].view(4, -1) for x in (run.initial, run.weights))
    assert (before != after).any(1).tolist() == [True, False, False, False]


def test_the_gate_opens_one_objective_at_a_time_and_stays_open():
    gate = LossGate([0.5, 0.2])

    def after_a_window(*losses):
        return [gate(torch.tensor(losses)).tolist() for _ in range(gate.window)][-1]

    assert after_a_window(0.6, 0, 0) == [True, False, False]
    assert after_a_window(0.4, 0, 0) == [True, True, False]
    assert after_a_window(9, 0.4, 0) == [True, True, False]
    assert after_a_window(9, 0.1, 0) == [True, True, True]


def test_the_best_checkpoint_is_chosen_in_order_of_priority(monkeypatch):
    returns = iter([(1, 0, 9, 9), (1, 2, 0, 0), (1, 2, -1, 9), (0, 9, 9, 9)])

    def evaluate(self):
        scores = next(returns)
        return {"return_mean": scores[0]} | {f"return_{i}": x for i, x in enumerate(scores)}

    monkeypatch.setattr(LexicographicDQN, "evaluate", evaluate)
    run = learn_menu(steps=128, sections={"eval": {"episodes": 1, "every_steps": 32}})
    assert torch.load(run.result.best_checkpoint)["lightning_rl"]["env_steps"] == 64


def test_the_best_checkpoint_honours_the_slack_and_small_losses_do_not_add_up(monkeypatch):
    returns = iter([(10, 0, 0, 0), (9.3, 2, 0, 0), (8.6, 4, 0, 0), (9.1, 1.5, 5, 0), (9, 0, 9, 9)])

    def evaluate(self):
        scores = next(returns)
        return {"return_mean": scores[0]} | {f"return_{i}": x for i, x in enumerate(scores)}

    monkeypatch.setattr(LexicographicDQN, "evaluate", evaluate)
    evaluation = {"eval": {"episodes": 1, "every_steps": 32}}
    first = learn_menu(steps=64, sections=evaluation, slack=1).result
    for steps, best in [(96, 64), (160, 128)]:  # the 10 is remembered across a resume
        path = train(resume=first.last_checkpoint, total_steps=steps).result.best_checkpoint
        assert torch.load(path)["lightning_rl"]["env_steps"] == best


def test_one_objective_is_enough():
    run = learn_menu(steps=96, sections={"env": {"reward": "reward_0"}, "eval": {"episodes": 1}})
    assert differing(run.weights, run.initial)
    assert run.result.eval_return_mean in MENU[:, 0]


@pytest.mark.parametrize("key", ["gamma", "slack", "relative_slack", "loss_gate"])
def test_a_list_needs_an_entry_for_each_objective(key):
    with pytest.raises(InputError, match=rf"algorithm\.{key} lists 2 values, and Menu has 4"):
        LexicographicDQN(env=Menu, **{key: [0.5, 0.5]})


def test_relative_slack_is_refused_for_several_action_dimensions():
    with pytest.raises(InputError, match=r"use algorithm\.slack"):
        LexicographicDQN(env={"id": Probe, "kwargs": {"actions": "box"}}, relative_slack=0.1)
