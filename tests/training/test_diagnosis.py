"""The diagnosis, on real runs and on curves of known shapes.

scripts/benchmarks/diagnosis.py tries it on more broken runs, and on the presets.
"""

import json
import re

import gymnasium as gym
import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st

import lightning_rl
from lightning_rl import diagnose
from lightning_rl.algorithms import DQN, IQL, PPO, SAC
from lightning_rl.algorithms.registry import class_names
from lightning_rl.cli import main
from lightning_rl.config import read_config
from lightning_rl.core.curves import Curves
from lightning_rl.training import diagnosis
from lightning_rl.training.evidence import Evidence
from tests.support.datasets import write_with_minari
from tests.support.envs import Probe
from tests.support.runs import train, train_on
from tests.support.stores import training_runs

STEPS = 100_000
T = np.linspace(0.01, 1, 100)  # the share of the run at each report
NOISE = np.random.default_rng(0).normal(size=100)
FLAT, SOLVED = 20 + NOISE, np.minimum(20 + 2000 * T, 500)
SMALL = {"algorithm": {"name": "a2c", "rollout_steps": 50}, "network": {"hidden": [4]}}


def finished(algorithm, rewards=(1, 1), first_step=0, **curves):
    """`algorithm` as if it had logged these curves. In their names, `__` stands for `/`."""
    kept = algorithm.run_state.curves = Curves(first_step)
    kept.reward_range = [float(x) for x in rewards]
    for name, values in curves.items():
        for step, value in zip(
            np.linspace(first_step, STEPS, len(values) + 1)[1:], values, strict=True
        ):
            kept.add(round(step), {name.replace("__", "/"): value})
    algorithm.steps.move_to(STEPS, 1.0, STEPS)
    return algorithm


def ppo(returns, entropy=0.5, explained=0.9, env="CartPole-v1", scores=(), **options):
    return finished(
        PPO(env),
        train__return=returns,
        policy__entropy=entropy * np.ones(100),
        value__explained_variance=explained * np.ones(100),
        eval__return_mean=scores,
        eval__return_std=np.ones(len(scores)),
        **options,
    )


def pretrained(algorithm):
    algorithm.is_pretrained = True
    return algorithm


def imitating(algorithm):
    algorithm.latest["imitation/share"] = 0.5
    return algorithm


OWN = {"id": "CartPole-v1", "max_episode_steps": 600}  # whose best return is not known
CASES = {
    "flat": (lambda: ppo(FLAT), ["flat_return"]),
    "constant": (lambda: ppo(np.full(100, -200.0), explained=0, env=OWN), ["flat_return"]),
    "no reward": (lambda: ppo(0 * T, 0, 0, rewards=(0, 0)), ["no_reward"]),
    "only penalties": (lambda: ppo(T - 1, rewards=(-1, 0)), ["no_reward"]),
    "deterministic": (lambda: ppo(FLAT, entropy=0.001), ["entropy_collapse", "flat_return"]),
    "stuck part way": (lambda: ppo(np.minimum(SOLVED, 150), entropy=0.001), ["entropy_collapse"]),
    "critic": (lambda: ppo(FLAT, explained=0), ["weak_critic", "flat_return"]),
    "critic, with a return that drifts": (
        lambda: ppo(FLAT + np.minimum(3 * T, 1), explained=0, env=OWN, scores=[21, 21]),
        ["weak_critic"],
    ),
    "rise and fall": (lambda: ppo(FLAT + 400 * (abs(T - 0.4) < 0.2)), ["collapsed_return"]),
    "huge steps": (lambda: ppo(SOLVED, env=OWN, policy__approx_kl=5 + 0 * T), ["unstable_updates"]),
    "climbing": (lambda: ppo(FLAT + 200 * T), ["still_rising"]),
    "climbing, by evaluation alone": (lambda: ppo([], scores=[10, 50, 90, 130]), ["still_rising"]),
    "diverging": (
        lambda: finished(DQN("CartPole-v1"), value__q_mean=1e4 * T),
        ["diverging_values"],
    ),
    # Healthy runs that look like some of those.
    "solved, with no entropy or variance left": (lambda: ppo(SOLVED, 0, 0, OWN), []),
    "solved within the first report": (lambda: ppo([490] + [500] * 99, 0, 0, OWN), []),
    "solved by its first weights": (
        lambda: finished(DQN(OWN, learning_starts=0), train__return=10 + 0 * T),
        [],
    ),
    "fine-tuned at its best": (lambda: pretrained(ppo(500 + 0 * T, 0, 0, OWN)), []),
    "resumed at its best, with no curves": (
        lambda: ppo(500 + 0 * T, 0, 0, OWN, first_step=50_000),
        [],
    ),
    "no penalty since a resume": (
        lambda: ppo(0 * T, env=OWN, rewards=(0, 0), first_step=50_000),
        [],
    ),
    "a breakthrough in the last report": (lambda: ppo([*FLAT[:-1], 400], env=OWN), []),
    "exploration hides it": (lambda: ppo(FLAT, env=OWN, scores=[300, 300]), []),
    "exploration is fading": (
        lambda: ppo(FLAT + 200 * T, env=OWN, scores=[300, 400, 400, 400]),
        [],
    ),
    "a late jump": (lambda: ppo(1.0 * (T > 0.8), env=OWN, scores=[0] * 16 + [1] * 4), []),
    "recovering from a dip": (lambda: ppo(SOLVED - 300 * (abs(T - 0.62) < 0.12), env=OWN), []),
    "a curriculum": (
        lambda: ppo(FLAT, env={"id": "CartPole-v1", "schedule": {"gravity": [[0, 9], [9, 20]]}}),
        [],
    ),
    "an expert played at first": (lambda: imitating(ppo(-FLAT - 10 * T, env=OWN)), []),
    "few episodes": (lambda: ppo(FLAT[:4]), []),
    "values that overshoot a little": (
        lambda: finished(DQN("CartPole-v1"), value__q_mean=300 * T),
        [],
    ),
    "values that recover": (
        lambda: finished(DQN("CartPole-v1"), value__q_mean=1e4 * (T < 0.5)),
        [],
    ),
    "scaled values": (
        lambda: finished(DQN("CartPole-v1", reward_scale=100), value__q_mean=1e4 * T),
        [],
    ),
    "values of entropy": (
        lambda: finished(
            SAC("Pendulum-v1", network={"hidden": [4]}),
            value__q_mean=1e4 * T,
            policy__entropy=0.5 + 0 * T,
            policy__temperature=200 + 0 * T,
        ),
        [],
    ),
}


@pytest.mark.quick
@pytest.mark.parametrize("name", CASES)
def test_curves_of_a_known_shape_get_their_findings(name):
    make, expected = CASES[name]
    assert [finding.rule for finding in diagnose(make())] == expected


@pytest.mark.parametrize("name", sorted(set(class_names().values()) - {"pico"}))
def test_all_advice_is_an_override_that_the_algorithm_takes(name):
    config = {"algorithm": name, "env": "CartPole-v1", "dataset": None}
    algorithm = PPO("CartPole-v1")
    given = ["algorithm.lr=1e-3"] * (name in ("bc", "iql"))  # their default depends on the network
    algorithm.settings = read_config([config], given).resolve().algorithm
    advice = {
        override
        for rule in diagnosis.RULES
        for x in diagnosis._changes(Evidence(finished(algorithm, (-1, 0))), rule.remedies).values()
        for override in x.split()
    }
    changed = read_config([config], sorted(advice)).resolve()
    assert changed.total_steps == 2 * STEPS
    assert changed.algorithm.lr < algorithm.settings.lr


@pytest.mark.parametrize(
    ("lr", "advice"), [(None, "algorithm.lr=0.001"), (1.0, "algorithm.lr=0.003")]
)
def test_an_offline_learner_is_advised_from_the_rate_of_its_network(lr, advice):
    write_with_minari("swings-v0", gym.make("Pendulum-v1", max_episode_steps=5), episodes=2)
    algorithm = finished(IQL(dataset="swings-v0", lr=lr), (-1, 0), value__q_mean=1e5 * T)
    (finding,) = diagnose(algorithm)
    assert finding.rule == "diverging_values"
    assert advice in finding.advice


def test_a_finding_is_printed_returned_and_tagged(capsys, caplog):
    words = ["algorithm=dqn", "env=MountainCar-v0", "env.max_episode_steps=20", "eval.episodes=1"]
    words += ["total_steps=2000", "algorithm.updates_per_rollout=1", "checkpoint.dir=run"]
    assert main(["fit", *words]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert re.search(
        r"Diagnosis: flat_return: The return was -20 .* Try algorithm.bonus=rnd .*weight=0.1",
        printed,
    )
    (finding,) = lightning_rl.fit(resume="run").findings  # which has nothing left to train
    assert (finding.rule, finding.setting) == ("flat_return", "algorithm.bonus")
    assert str(finding) in printed
    assert str(finding) in caplog.text
    assert training_runs()[0].data.tags["findings"] == str(finding)

    # On another task the earlier curves say nothing, and the tag is replaced.
    capsys.readouterr()
    other_task = ["env.max_episode_steps=30", "total_steps=2100"]
    assert main(["fit", "--resume", "run", *other_task, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["findings"] == []
    assert training_runs()[0].data.tags["findings"] == "none"


class Barren(Probe):
    """Pays nothing, except on the second rank and if `pays_there`."""

    def __init__(self, pays_there=False):
        super().__init__(length=5)
        self.pays_there = pays_there

    def pay(self, action):
        return float(self.pays_there and dist.is_initialized() and dist.get_rank() == 1)


def test_a_resumed_run_is_judged_as_a_whole_and_a_short_or_stopped_one_is_not():
    config = SMALL | {"env": {"id": Barren}, "total_steps": 3200}
    stopped = train(config, stop_at=2400)
    resumed = train(resume=stopped.result.last_checkpoint)
    assert stopped.result.findings == train(config, total_steps=800).result.findings == []
    (finding,) = resumed.result.findings
    assert finding.evidence.startswith("Every reward in 3,200 steps was zero")

    checkpoint = torch.load(stopped.result.last_checkpoint, weights_only=True)
    del checkpoint["lightning_rl"]["curves"]  # as an earlier release wrote it
    torch.save(checkpoint, "old.ckpt")
    assert train(resume="old.ckpt", total_steps=6000).result.findings == []


def test_a_reward_on_any_rank_counts_on_all():
    env = {"id": f"{__name__}:Barren", "kwargs": {"pays_there": True}}
    first, second = train_on(2, SMALL, env=env, total_steps=3200)
    assert first.result.findings == second.result.findings
    assert [finding.rule for finding in first.result.findings] == ["flat_return"]


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(1, 700), st.integers(0, 9))
def test_thinning_keeps_a_curves_ends_and_its_mean(count, seed):
    values, curves = np.random.default_rng(seed).normal(size=count), Curves()
    for step, value in enumerate(values):
        curves.add(step, {"train/return": value, "loss/q": 0})
    steps, kept, reports = np.array(curves.points["train/return"]).T
    assert (list(curves.points), len(kept)) == (["train/return"], min(count, 200))
    assert (kept[0], kept[-1]) == (values[0], values[-1])
    assert np.average(kept, weights=reports) == pytest.approx(values.mean())
    assert np.diff(steps).max(initial=1) <= 2 * np.ceil(count / 200)
