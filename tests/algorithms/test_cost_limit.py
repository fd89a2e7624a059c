"""`algorithm.cost_limit`. The conformance suite has a case of it too."""

from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from gymnasium.vector import AutoresetMode

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import PPO
from lightning_rl.core.cost_limit import CostLimit
from tests.support.runs import train
from tests.support.teams import Shifts

THROTTLE = "lightning_rl/Throttle-v0"
SHORT = {"algorithm": {"name": "ppo", "cost_limit": 2.5, "rollout_steps": 32}, "total_steps": 256}


def throttles(num_envs, mode):
    return gym.make_vec(THROTTLE, num_envs, vector_kwargs={"autoreset_mode": AutoresetMode[mode]})


def test_it_earns_the_constrained_optimum_and_the_best_checkpoint_is_within_the_limit():
    limit = {"algorithm.cost_limit": 0.9, "algorithm.lr": 2e-3, "algorithm.rollout_steps": 40}
    run = train("ppo/throttle_limited", limit, total_steps=16_000, eval={"episodes": 1})
    assert run.logged("eval/cost")[-1][1] == pytest.approx(0.9, rel=0.2)
    best = lightning_rl.evaluate(run.result.best_checkpoint, episodes=1)
    assert best.metrics["cost"] <= 0.9
    assert best.return_mean > 0.9 * 3  # a throttle of 0.3, for ten steps


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_a_vector_env_gives_each_steps_own_cost(mode):
    run = train(SHORT, env={"id": throttles, "kwargs": {"mode": mode}})
    logged = run.reports[-1][1]
    assert logged["train/cost_excess"] == logged["train/cost"] - 2.5
    assert "train/return_1" not in logged
    for rollout in run.rollouts:
        reward, cost = rollout.flatten(rollout.reward).unbind(1)
        assert cost.any()
        torch.testing.assert_close(cost, reward**2)


def test_the_limit_outranks_the_return():
    def scores(reward, cost):
        return {"eval/return_mean": reward, "eval/cost": cost}

    ranked = [scores(9, 4), scores(8, 3), scores(1, 0), scores(2, 2)]
    for worse, better in pairwise(ranked):
        assert CostLimit(2).is_better(better, worse, [])
        assert not CostLimit(2).is_better(worse, better, [])


class Dash(gym.Env):
    """Action 1 earns 1 and costs 1, so a limit on the cost calls for a mixed policy."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), False, False, {"cost": np.where(action, 1.0, 0.0)}


@pytest.mark.parametrize("episodes", [0, 20])
def test_an_agent_samples_if_its_greedy_actions_exceed_the_limit(episodes):
    class LeansToDash(PPO):
        def build(self):
            super().build()
            self.policy.actor.layers[-1].bias.data[1] = 0.4  # dashes 6 times in 10

    algorithm = {"class_path": LeansToDash, "cost_limit": 8, "rollout_steps": 8, "lr": 1e-9}
    env, evaluation = {"id": Dash, "max_episode_steps": 10}, {"episodes": episodes}
    agent = train(algorithm=algorithm, env=env, eval=evaluation, total_steps=16).agent
    assert np.mean([agent.act(0) for _ in range(200)]) == pytest.approx(0.6, abs=0.15)


def test_a_held_out_env_must_report_the_cost_too():
    with pytest.raises(InputError, match=r"2 objectives .* eval\.env\.reward"):
        PPO(THROTTLE, cost_limit=1, eval={"env": {"reward": {"reward": 2}}})
    PPO(THROTTLE, cost_limit=1, eval={"env": {"reward": [{"reward": 2}, "cost"]}})


def test_a_resume_may_move_the_limit_but_not_drop_it():
    path = train(SHORT, env=THROTTLE).result.last_checkpoint
    with pytest.raises(InputError, match=r"change the networks"):
        train({"algorithm.cost_limit": None}, resume=path)
    assert train({"algorithm.cost_limit": 1}, resume=path, total_steps=512).result.env_steps == 512


@pytest.mark.parametrize("normalizes", [False, True])
def test_init_from_adds_or_drops_a_limit_and_keeps_the_actor_and_the_rewards_value(normalizes):
    def outputs(run):
        policy, inputs = run.algorithm.policy, (torch.rand(5, 1), torch.zeros(5, 0))
        policy.load_state_dict({k[7:]: x for k, x in run.initial.items() if k[:7] == "policy."})
        return policy.actor_outputs(*inputs)[0], policy.value(*inputs).reshape(5, -1)[:, 0]

    def continued(source, limit):
        settings = {"algorithm.cost_limit": limit, "algorithm.normalize_values": normalizes}
        run = train(
            SHORT, settings, env=THROTTLE, init_from=source and source.result.last_checkpoint
        )
        if source:
            source.initial = source.weights
            with torch.random.fork_rng():
                expected = outputs(source)
            torch.testing.assert_close(outputs(run), expected)
        return run

    continued(continued(continued(None, None), 1), None)


def test_a_dataset_gets_the_envs_own_reward_even_after_a_trainer_of_ones_own():
    algorithm = PPO(THROTTLE, 64, cost_limit=1, rollout_steps=8, eval={"episodes": 0})
    trainer = pl.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(algorithm)
    trainer.save_checkpoint("own.ckpt")
    assert PPO.load_from_checkpoint("own.ckpt").interface.reward_shape == (2,)
    path = lightning_rl.collect("own.ckpt", episodes=1, out="data").path
    (episode,) = minari.MinariDataset(Path(path, "data"))
    assert episode.rewards == pytest.approx(episode.actions[:, 0])


def test_the_env_is_inspected_once():
    built = []
    PPO(lambda: built.append(1) or gym.make(THROTTLE), cost_limit=1)
    assert len(built) == 1


def test_an_env_that_fails_for_another_cause_is_not_blamed_on_the_cost():
    with pytest.raises(InputError, match=r"^(?!.*cost_limit).*'speed' is unknown"):
        PPO({"id": THROTTLE, "reward": ["speed"]}, cost_limit=1)


@pytest.mark.parametrize(
    ("env", "complaint"),
    [
        ("CartPole-v1", r'cost_limit needs info\["cost"\]'),
        ("lightning_rl/TorchCartPole-v0", r'cost_limit needs info\["cost"\]'),
        (Shifts, "cost_limit is for one agent"),
        ("deep-sea-treasure-v0", "cost_limit is for one agent with one reward"),
        ({"id": THROTTLE, "reward": ["cost", "reward"]}, "cost_limit is for one reward"),
    ],
)
def test_an_env_without_one_cost_is_refused(env, complaint):
    with pytest.raises(InputError, match=complaint):
        PPO(env, cost_limit=1)
