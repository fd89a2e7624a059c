"""`algorithm.bonus`. The conformance suite has cases of it too."""

import dataclasses

import pytest
import torch
from gymnasium import spaces

from lightning_rl import InputError
from lightning_rl.algorithms import PPO, RewardBonus
from lightning_rl.config import read_config
from lightning_rl.core.bonus import RND, BonusConfig, Steps
from lightning_rl.experiment.comparison.grouping import group_runs
from lightning_rl.experiment.comparison.runs import Curve
from lightning_rl.schema.flat import flatten
from tests.support.cases import every_family, state_value
from tests.support.envs import OneState
from tests.support.runs import RAW_UNITS, train
from tests.support.teams import Shifts


class Fading(RewardBonus):
    """Pays 10 until it has seen 200 steps, and then 2."""

    def __init__(self, observation_space, action_space):
        super().__init__(observation_space, action_space)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, steps):
        return torch.where(self.seen < 200, 10.0, 2.0).expand(len(steps.action))

    def update(self, steps, ranks):
        self.seen += len(steps.action)


@every_family()
def test_values_include_the_bonus_of_today_and_logged_returns_do_not(case):
    bonus = {"algorithm.bonus": {"class_path": Fading, "weight": 0.5}}
    bonus["algorithm.bonus"]["weight_schedule"] = "constant"
    config = case.on(OneState, length=1) | {"total_steps": case.learning_steps}
    run = train(config, case.learning, RAW_UNITS, bonus)
    assert case.value(run.agent, [1.0]) == pytest.approx(1 + 0.5 * 2, rel=0.1)
    assert {value for _, value in run.logged("train/return")} == {1}


def test_rnd_pays_more_where_the_agent_has_not_been():
    config = {"algorithm": {"name": "ppo", "bonus": "rnd"}, "total_steps": 8000}
    run = train(config, env="FrozenLake-v1")
    visits = sum(x.next_observation.sum((0, 1)) for x in run.rollouts)
    module, states = run.algorithm._bonus.module, torch.eye(16)
    bonus = module(Steps(states, None, states))
    assert isinstance(module, RND)
    assert bonus[visits.argmin()] > 1 > bonus[visits.argmax()]
    last = run.rollouts[-1].next_observation.flatten(0, 1)
    assert abs(module(Steps(last, None, last)).mean()) < 0.5  # staying alive earns nothing


def test_by_default_the_bonus_is_gone_by_the_end():
    algorithm = {"name": "a2c", "lr": 0.02, "rollout_steps": 2}
    algorithm["bonus"] = {"class_path": Fading, "weight": 0.5}
    env = {"id": OneState, "kwargs": {"length": 1}}
    run = train(RAW_UNITS, algorithm=algorithm, env=env, total_steps=4000)
    assert state_value(run.agent, [1.0]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["=rnd", ".weight=1"], {"name": "rnd", "weight": 1}),
        (["=a.py:B", ".weight=1"], {"class_path": "a.py:B", "weight": 1}),
        (["=rnd", ".init_args.width=8"], {"name": "rnd", "init_args": {"width": 8}}),
        (["=rnd", ".init_args.width=8", ".class_path=a.py:B"], {"class_path": "a.py:B"}),
    ],
)
def test_later_keys_join_the_shorthand(overrides, expected):
    overrides = [f"algorithm.bonus{x}" for x in overrides]
    config = read_config([{"algorithm": "ppo", "env": "CartPole-v1"}], overrides).resolve()
    assert config.algorithm.bonus == BonusConfig(**expected)


def test_a_resume_with_another_bonus_starts_it_afresh(caplog):
    first = train(algorithm={"name": "a2c", "bonus": "rnd"}, env=OneState, total_steps=40)
    other = {"algorithm.bonus.class_path": Fading}
    run = train(other, resume=first.result.last_checkpoint, total_steps=80)
    assert run.algorithm._bonus.module.seen == 40
    assert "starts afresh" in caplog.text


def test_compare_labels_runs_by_the_bonus_and_by_what_differs_in_it():
    def labels(*bonuses):
        configs = ({"algorithm": {"name": "ppo", "bonus": x}, "env": "x"} for x in bonuses)
        params = (flatten(read_config([config]).resolve().stored) for config in configs)
        blank = dict.fromkeys(field.name for field in dataclasses.fields(Curve))
        runs = [Curve(**blank | {"run_id": str(i), "params": x}) for i, x in enumerate(params)]
        return list(group_runs(runs)["x"])

    assert labels(None, "rnd") == ["algorithm.bonus=null", "algorithm.bonus=rnd"]
    heavier = labels(None, "rnd", {"name": "rnd", "weight": 0.1})[-1]
    assert heavier == "algorithm.bonus=rnd, algorithm.bonus.weight=0.1"


class Averaged(RND):
    def forward(self, steps):
        return super().forward(steps).mean()


class Untrained(Fading):
    def __init__(self, observation_space, action_space):
        super().__init__(observation_space, action_space)
        self.layer = torch.nn.Linear(1, 1)


def test_one_bonus_for_a_whole_batch_is_refused():
    with pytest.raises(InputError, match=r"Averaged\.forward must return a tensor \[batch\]"):
        train(algorithm={"name": "a2c", "bonus": Averaged}, env=OneState, total_steps=40)


def test_rnd_reads_images():
    module = RND(spaces.Box(0, 255, (8, 8, 3), "uint8"), spaces.Discrete(2))
    assert module(Steps(None, None, torch.rand(5, 192))).shape == (5,)


@pytest.mark.parametrize(
    ("env", "bonus", "complaint"),
    [
        (OneState, "icm", r"algorithm\.bonus\.name.*rnd"),
        (OneState, {"weight": 1}, "either name: rnd or a class_path"),
        (OneState, {"class_path": "torch.nn:Identity"}, "is not a .*RewardBonus"),
        (OneState, Untrained, "trainable parameters and no `loss`"),
        (Shifts, "rnd", "not for a team"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(env, bonus, complaint):
    with pytest.raises(InputError, match=complaint):
        PPO(env, bonus=bonus)
