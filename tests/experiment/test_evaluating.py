"""Held-out envs, common episodes, and evaluating and acting from Python."""

import importlib
import io
import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import lightning_rl
from lightning_rl import Agent, InputError, evaluate
from tests.support.envs import Probe
from tests.support.runs import differing, train


class Lottery(Probe):
    """Pays `prize` a step, plus up to `luck` that only the episode's seed decides."""

    is_closed = False

    def __init__(self, prize=1.0, luck=0.0, length=3):
        super().__init__(length=length)
        self.prize, self.luck = prize, luck

    def pay(self, action):
        return self.prize + self.luck * self.np_random.random()

    def close(self):
        self.is_closed = True


def fit(evaluation, env=Lottery, seed=0, **kwargs):
    section = env if isinstance(env, dict) else {"id": env, "kwargs": kwargs}
    evaluation = {"episodes": 4} | evaluation
    return train(algorithm="a2c", env=section, total_steps=80, eval=evaluation, seed=seed)


def test_evaluation_plays_the_held_out_env_and_training_does_not():
    run = fit({"env": {"kwargs": {"prize": 2}}}, length=4)
    assert run.result.eval_return_mean == 8
    assert run.logged("train/return")[-1][1] == 4
    assert differing(run.weights, fit({}, length=4).weights) == []
    path = run.result.best_checkpoint
    assert evaluate(path).return_mean == 8
    assert evaluate(path, ["env.kwargs.prize=5"]).return_mean == 20


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"kwargs": {"prise": 2}}, "eval.env: .*did you mean 'prize'"),
        ({"kwarg": {}}, "unknown key 'eval.env.kwarg'"),
        ({"id": "CartPole-v1"}, "eval.env: the agent maps"),
    ],
)
def test_a_held_out_env_that_cannot_be_played_is_refused_before_training(env, message):
    with pytest.raises(InputError, match=message):
        fit({"env": env}, prize=1)


def test_eval_seed_gives_all_runs_the_same_episodes_and_evaluate_others():
    own = [fit({}, seed=seed, luck=1).result.eval_return_mean for seed in (0, 1)]
    assert own[0] != own[1]
    first, second = (fit({"seed": 7}, seed=seed, luck=1).result for seed in (0, 1))
    assert first.eval_return_mean == second.eval_return_mean
    fresh = evaluate(first.best_checkpoint).return_mean
    assert evaluate(second.best_checkpoint).return_mean == fresh != first.eval_return_mean
    assert evaluate(first.best_checkpoint, ["seed=3"]).return_mean != fresh


def test_an_agent_is_evaluated_on_an_instance_inside_the_stored_time_limit():
    agent = fit({}, {"id": Lottery, "max_episode_steps": 2}).agent
    env = Lottery(prize=10, length=100)
    assert evaluate(agent, env=env, episodes=3).return_mean == 20
    assert not env.is_closed
    assert evaluate(agent, env=gym.wrappers.TimeLimit(env, 5)).return_mean == 50
    assert evaluate(agent).return_mean == 2
    assert evaluate(Agent(agent.policy), env=Lottery).return_mean == 3
    assert evaluate(Agent(agent.policy), env=gym.vector.SyncVectorEnv([Lottery] * 3)).episodes == 20
    with pytest.raises(InputError, match="the agent maps"):
        evaluate(agent, env="CartPole-v1")


def test_an_override_beside_an_env_is_obeyed_or_refused():
    run = fit({}, prize=2)
    agent, limited = run.agent, gym.wrappers.TimeLimit(Lottery(prize=1, length=100), 20)
    assert evaluate(agent, ["eval.max_episode_steps=5"], env=limited).return_mean == 5
    with pytest.raises(InputError, match=r"takes the place of env\.kwargs"):
        evaluate(agent, ["env.kwargs.prize=30"], env=Lottery)
    with pytest.raises(InputError, match="give an env as env="):
        evaluate(agent, limited)
    assert evaluate(agent, env=agent.config["env"]["id"]).return_mean == 3
    assert evaluate(run.result).return_mean == 6


def test_a_wrapper_is_not_worn_twice_however_its_file_was_imported():
    Path("twice.py").write_text(
        "import gymnasium as gym\n"
        "class Double(gym.RewardWrapper):\n"
        "    def reward(self, reward): return 2 * reward\n"
    )
    agent = fit({}, {"id": Lottery, "wrappers": ["twice.py:Double"]}).agent
    double = importlib.import_module("twice").Double
    assert evaluate(agent, env=double(Lottery())).return_mean == evaluate(agent).return_mean == 6


class Pair(Probe):
    """Pays for the high action; `a` is always 5 and `b` is -5."""

    def __init__(self, keys="ab", b=None):
        super().__init__()
        parts = {key: spaces.Box(-9, 9, (1,)) for key in keys} | ({"b": b} if b else {})
        self.observation_space = spaces.Dict(list(parts.items()))

    def observe(self):
        values = {"a": np.float32([5]), "b": np.float32([-5]), "c": np.float32([0])}
        return {key: values[key] for key in self.observation_space}


def test_parts_in_another_order_are_read_by_name_and_other_parts_are_refused():
    agent, seen = fit({}, Pair).agent, []
    agent.policy.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].tolist()))
    evaluate(agent, env=Pair("ba"), episodes=1)
    assert seen[0] == [5, -5]
    for env in (Pair("ac"), Pair(b=spaces.MultiBinary(1))):
        with pytest.raises(InputError, match="the agent maps"):
            evaluate(agent, env=env)


@pytest.mark.parametrize("kind", ["mlp", "gru"])
def test_a_batch_acts_as_its_rows_would_alone(kind):
    network = {"kind": kind, "hidden": [8]}
    run = train(algorithm="a2c", env="Pendulum-v1", network=network, total_steps=40)
    steps = np.random.default_rng(0).normal(size=(4, 3, 3)).astype(np.float32)
    together, alone = run.agent, [run.agent for _ in range(3)]
    for time, rows in enumerate(steps):
        if time == 2:
            alone[1].reset()
        expected = [agent.act(row) for agent, row in zip(alone, rows, strict=True)]
        actions = together.act_batch(list(rows), starts=[False, time == 2, False])
        np.testing.assert_allclose(actions, expected, atol=1e-6)
    assert together.act_batch([]).shape == (0, 1)
    if kind == "gru":
        with pytest.raises(InputError, match="call reset"):
            together.act_batch(steps[0, :2])


def test_the_notebook_page_runs():
    page = (Path(lightning_rl.__file__).parents[1] / "docs" / "notebooks.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), names)
    assert names["score"].episodes == 5
    assert names["actions"].shape == (3,)
    table = names["table"]
    assert table.index.tolist() == [1024, 2048]
    assert table["eval/return_mean"].dropna().to_dict() == {2048: names["result"].eval_return_mean}
    with pytest.raises(InputError, match="is not in"):
        lightning_rl.curves("0" * 32)


def test_in_a_notebook_progress_is_one_line_that_is_redrawn(monkeypatch, capsys):
    cell = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stdout", cell)
    sections = {"eval": {"episodes": 1, "every_steps": 40}, "trainer.enable_progress_bar": True}
    train(sections, algorithm="a2c", env={"id": Lottery}, total_steps=120)
    assert cell.getvalue().count("\n") == 1
    assert cell.getvalue().split("\r")[-1].startswith("█" * 20 + "  120/120 steps")
    assert "steps" not in capsys.readouterr().err
