"""Which actions an evaluation plays, and for how long."""

import gymnasium as gym
import numpy as np
import pytest

import lightning_rl
from lightning_rl import fit
from lightning_rl.core import evaluation
from lightning_rl.core.evaluation import is_worth_sampling
from tests.support.runs import train_on
from tests.support.stores import section

TINY = {"total_steps": 64, "algorithm": {"name": "ppo", "rollout_steps": 32, "batch_size": 32}}
ONE_STATE = np.zeros(1, np.float32)


class Repeats(gym.Env):
    """Pays `gain` for each change of action. With one state, a greedy agent never changes."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, gain=1.0, length=20):
        self.gain, self.length = gain, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.last = 0, None
        return ONE_STATE, {}

    def step(self, action):
        reward = self.gain * (self.last is not None and action != self.last)
        self.steps, self.last = self.steps + 1, action
        return ONE_STATE, reward, False, self.steps == self.length, {}


def config(gain=1.0, length=20, **eval):
    kwargs = {"gain": gain, "length": length}
    env = {"id": f"{__name__}:Repeats", "kwargs": kwargs, "num_envs": 2}
    return TINY | {"env": env, "eval": {"episodes": 8} | eval}


def latest(result):
    return section(result.last_checkpoint)["metrics"]


def actions(agent, **options):
    agent.reset(seed=0)
    return {int(agent.act(ONE_STATE, **options)) for _ in range(40)}


@pytest.mark.parametrize("gain", [1, 0, -1])
def test_the_better_mode_is_scored_recorded_and_the_loaded_agents_default(gain):
    result, is_greedy = fit(config(gain)), gain <= 0
    scored, agent = lightning_rl.evaluate(result), lightning_rl.load(result.best_checkpoint)
    assert latest(result)["eval/greedy"] == scored.metrics["greedy"] == is_greedy
    for score in (result.eval_return_mean, scored.return_mean):
        assert score == 0 if is_greedy else score > 5
    assert len(actions(agent)) == (1 if is_greedy else 2)
    assert len(actions(agent, greedy=True)) == 1
    assert len(actions(agent, greedy=False)) == 2
    assert lightning_rl.evaluate(result, ["eval.greedy=true"]).return_mean == 0


@pytest.mark.parametrize("is_greedy", [True, False])
def test_a_fixed_mode_is_kept(is_greedy):
    result = fit(config(greedy=is_greedy))
    for score in (result.eval_return_mean, lightning_rl.evaluate(result).return_mean):
        assert score == 0 if is_greedy else score > 5
    assert len(actions(lightning_rl.load(result.best_checkpoint))) == (1 if is_greedy else 2)
    assert "eval/greedy" not in latest(result)


def test_evaluate_chooses_the_mode_if_training_never_did():
    assert lightning_rl.evaluate(fit(config(episodes=0))).return_mean > 5


def test_exploration_noise_is_never_scored():
    result = fit(config() | {"algorithm": {"name": "dqn", "epsilon_end": 1}})
    assert result.eval_return_mean == 0


def test_a_resumed_run_remembers_the_mode():
    first = fit(config())
    overrides = ["total_steps=128", "eval.episodes=0"]
    resumed = lightning_rl.fit(overrides=overrides, resume=first.last_checkpoint)
    assert len(actions(lightning_rl.load(resumed.last_checkpoint))) == 2


def test_ranks_choose_together():
    first, _ = train_on(2, config(episodes=8))
    assert first.logged("eval/greedy") == [(64, 0)]
    assert first.result.eval_return_mean > 5


def test_noise_is_seldom_taken_for_a_gain():
    draws = np.random.default_rng(0).normal(size=(4000, 5))
    chosen = [is_worth_sampling(np.zeros(5), row) for row in draws]
    assert np.mean(chosen) == pytest.approx(0.025, abs=0.008)
    assert not is_worth_sampling([0], [1e9])


@pytest.mark.parametrize("score", [100, -100])
def test_a_steady_gain_that_one_failed_episode_would_undo_is_not_taken(score):
    greedy = np.random.default_rng(0).normal(score, 0.1, 20)
    assert not is_worth_sampling(greedy, greedy + 4)
    assert is_worth_sampling(greedy, greedy + 6)


@pytest.mark.parametrize(("length", "scored"), [(120, 120), (999, 999), (None, 100)])
def test_only_an_endless_episode_is_cut(length, scored, monkeypatch):
    monkeypatch.setattr(evaluation, "_LIMIT_OF_ENDLESS_ENVS", 100)
    monkeypatch.setattr(evaluation, "_ENDLESS_AFTER", 1000)
    result = fit(config(length=length, episodes=3))
    assert latest(result)["eval/length_mean"] == lightning_rl.evaluate(result).length_mean == scored


def test_an_env_that_truncates_itself_late_is_scored_to_its_end():
    result = fit(config(length=12_000, episodes=1, greedy=True))
    assert latest(result)["eval/length_mean"] == 12_000
