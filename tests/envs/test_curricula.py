"""`env.schedule`, a callback's reach into the training envs, and `env.info_keys`."""

import re
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pettingzoo.utils import BaseParallelWrapper, OrderEnforcingWrapper
from pettingzoo.utils.conversions import aec_to_parallel, parallel_to_aec

from lightning_rl import InputError, evaluate
from lightning_rl.envs import attributes
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from tests.support.envs import Probe
from tests.support.runs import differing, train, train_on
from tests.support.teams import Shifts

RISING = {"wind": [[0, 0.0], [200, 2.0]]}


class Glider(Probe):
    """Its reward is its `wind`. It reports a running total, except on the last step."""

    def __init__(self, wind=7.0, length=3):
        super().__init__(length=length)
        self.wind, self.level = wind, 1

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"profit": 10 * self.t, "path": [1, 2]} if self.t < self.length else {}

    def pay(self, action):
        return float(self.wind * self.level)

    def gust(self, by):
        self.wind += by
        return self.wind


def in_a_storm(storm=7.0, length=3):
    return Glider(storm, length)


def gliders(num_envs, mode="SameStep"):
    return gym.vector.SyncVectorEnv([Glider] * num_envs, autoreset_mode=mode)


def config(steps=240, **env):
    return {"algorithm": "a2c", "total_steps": steps, "env": {"id": Glider, "num_envs": 4} | env}


@pytest.mark.parametrize(("devices", "workers"), [(1, None), (1, 2), (2, None)])
def test_each_episode_keeps_the_value_of_the_step_at_which_it_began(devices, workers):
    env = {"vectorization": "subprocess", "workers": workers} if workers else {}
    run = train_on(devices, config(schedule=RISING, **env), eval={"episodes": 2})[-1]
    rewards = torch.cat([rollout.reward for rollout in run.rollouts])[:, -1]
    began = 4 * 3 * (np.arange(60) // 3)
    assert rewards.tolist() == pytest.approx(np.minimum(began / 100, 2))
    assert run.result.eval_return_mean == 3 * 2


def test_a_scheduled_run_resumes_exactly(caplog):
    whole = train(config(schedule=RISING))
    resumed = train(resume=train(config(schedule=RISING), stop_at=100).result.last_checkpoint)
    assert differing(whole.weights, resumed.weights) == []
    assert "cannot be restored" not in caplog.text


def test_a_vector_env_moves_between_rollouts_and_whole_numbers_stay_whole():
    run = train(config(80, id=gliders, schedule={"level": [[0, 0], [60, 2]]}))
    assert [rollout.reward.unique().tolist() for rollout in run.rollouts] == [[0], [7], [7], [14]]


class Forwarding(gym.Wrapper):
    def __getattr__(self, name):
        return getattr(self.env, name)


class ShowsWind(gym.Wrapper):
    wind = property(lambda self: self.env.wind)


class ForwardingVector(gym.vector.VectorWrapper):
    def __getattr__(self, name):
        return getattr(self.env, name)


class Facade(Probe):
    """Forwards to an object that is no env."""

    def __init__(self):
        super().__init__()
        self.weather = SimpleNamespace(wind=7.0)

    def __getattr__(self, name):
        return getattr(self.weather, name)

    def pay(self, action):
        return self.weather.wind


def wrapped_glider():
    return Forwarding(ShowsWind(Forwarding(Glider())))


def wrapped_members(num_envs, kind):
    members = [wrapped_glider] * num_envs
    return ForwardingVector(getattr(gym.vector, kind)(members, autoreset_mode="SameStep"))


@pytest.mark.parametrize(
    "env",
    [
        {"id": wrapped_glider},
        {"id": Facade},
        {"id": wrapped_members, "kwargs": {"kind": "SyncVectorEnv"}},
        {"id": wrapped_members, "kwargs": {"kind": "AsyncVectorEnv"}},
    ],
)
def test_a_schedule_reaches_the_owner_under_wrappers_that_forward_reads(env):
    run = train(config(10, num_envs=2, schedule={"wind": [[0, 2.0]]}, **env))
    assert run.rollouts[0].reward.unique().tolist() == [2]


class Bonus(BaseParallelWrapper):
    bonus = 0.0

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, {name: x + self.bonus for name, x in rewards.items()}, *rest


def test_a_schedule_reaches_each_owner_in_a_stack_of_pettingzoo_wrappers():
    def stack():
        return BaseParallelWrapper(Bonus(BaseParallelWrapper(Shifts())))

    env = make_env(EnvConfig(id=stack, schedule={"wage": [(0, 3.0)], "bonus": [(0, 6.0)]}))
    env.reset(seed=0)
    assert env.step({"early": 0, "cut": 0})[1] == ((3 + 6) + (2 * 3 + 6) + 0) / 3


def test_a_schedule_reaches_through_pettingzoos_conversions():
    shifts = Shifts()
    shifts.render_mode = None
    turns = OrderEnforcingWrapper(parallel_to_aec(Bonus(shifts)))
    make_env(EnvConfig(id=lambda: aec_to_parallel(turns), schedule={"wage": [(0, 3.0)]}))
    assert shifts.wage == 3


def test_a_schedule_reaches_a_vmas_scenario():
    pytest.importorskip("vmas")
    env = {"id": "vmas:make_env", "kwargs": {"scenario": "balance", "max_steps": 5}}
    run = train(config(20, schedule={"shaping_factor": [[0, 0]]}, **env))
    assert run.algorithm.collector.envs.env._env.scenario.shaping_factor == 0


def test_a_federations_clients_follow_the_runs_steps():
    algorithm = {"name": "dqn", "federation": {"clients": 2}, "rollout_steps": 3}
    run = train(config(48, schedule=RISING), algorithm=algorithm)
    assert run.rollouts[-1].rollouts[1].reward.unique().tolist() == pytest.approx([0.12])


def test_a_value_asked_for_in_evaluation_wins_over_the_schedule():
    held_out = {"episodes": 1, "env": {"kwargs": {"wind": 20}}}
    assert train(config(20, schedule=RISING), eval=held_out).result.eval_return_mean == 60
    path = train(config(20, schedule=RISING)).result.last_checkpoint
    assert evaluate(path, ["env.kwargs.wind=5"]).return_mean == 15
    assert evaluate(path, env=Glider(wind=4)).return_mean == 12


def test_an_argument_that_the_schedule_would_undo_is_refused_or_warned_of(caplog):
    stormy = config(20, id=in_a_storm, schedule=RISING)
    with pytest.raises(InputError, match=r"eval.env: .*'wind' 20.* schedule.wind=\[\]"):
        train(stormy, eval={"episodes": 1, "env": {"kwargs": {"storm": 20}}})
    held_out = {"kwargs": {"storm": 20}, "schedule": {"wind": []}}
    assert train(stormy, eval={"episodes": 1, "env": held_out}).result.eval_return_mean == 60
    path = train(stormy).result.last_checkpoint
    with pytest.raises(InputError, match="'wind' 5"):
        evaluate(path, ["env.kwargs.storm=5"])
    assert evaluate(path, ["env.kwargs.length=1"]).return_mean == 2

    assert "overwrites" not in caplog.text
    train(config(20, kwargs={"wind": 9}, schedule=RISING))
    assert "env.schedule overwrites env.kwargs.wind" in caplog.text


@pytest.mark.parametrize("env", [Glider, gliders])
def test_a_callback_cannot_set_what_the_schedule_would_overwrite(env):
    class Calm(pl.Callback):
        def on_train_epoch_start(self, trainer, algorithm):
            algorithm.training_envs.set_attr("wind", 0)

    with pytest.raises(InputError, match=r"env.schedule.wind=\[\]"):
        train(config(id=env, schedule=RISING), callbacks=[Calm()])


@pytest.mark.parametrize("env", [Glider, gliders])
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"schedule": {"wnd": [[0, 1]]}}, "did you mean 'wind'.*it has .*level"),
        ({"schedule": {"gust": [[0, 1]]}}, "is a method"),
        ({"schedule": {"wind": [[5, 1], [0, 2]]}}, "steps rise"),
        ({"info_keys": ["proft"]}, "did you mean 'profit'.*it had .*path, profit"),
        ({"info_keys": ["path"]}, r"info\['path'\]"),
        ({"info_keys": ["return"]}, "a metric of our own"),
    ],
)
def test_a_mistake_is_refused_naming_what_there_is(env, keys, message):
    with pytest.raises(InputError, match=message):
        train(config(id=env, **keys))


@pytest.mark.parametrize(
    "env", [{}, {"id": gliders}, {"id": gliders, "kwargs": {"mode": "NextStep"}}]
)
def test_an_info_keys_last_value_is_logged(env):
    run = train(config(40, info_keys=["profit"], **env), eval={"episodes": 2})
    assert run.logged("train/profit") == run.logged("eval/profit") == [(run.result.env_steps, 20)]
    assert evaluate(run.result.last_checkpoint).metrics["profit"] == 20


class NestedGlider(Glider):
    def step(self, action):
        *result, info = super().step(action)
        return *result, {"log": {"money": {k: x for k, x in info.items() if k == "profit"}}}


@pytest.mark.parametrize("key", ["log", "log/money/profit"])
@pytest.mark.parametrize(
    "env", [NestedGlider, lambda num_envs: gym.vector.SyncVectorEnv([NestedGlider] * num_envs)]
)
def test_an_info_key_reaches_into_nested_dicts(env, key):
    run = train(config(40, id=env, info_keys=[key]))
    assert run.algorithm.latest["train/log/money/profit"] == 20


@pytest.mark.parametrize(
    "env", [{}, {"vectorization": "subprocess", "workers": 2}, {"id": gliders}]
)
def test_a_callback_calls_and_sets_anything(env):
    page = (Path(__file__).parents[2] / "docs" / "curricula.md").read_text()
    names = {"pl": pl}
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], names)

    class Gust(pl.Callback):
        def on_train_epoch_start(self, trainer, algorithm):
            with pytest.raises(InputError, match="did you mean 'wind'"):
                algorithm.training_envs.set_attr("wnd", 1)
            assert algorithm.training_envs.call("gust", by=1) == [8] * 4

    callbacks, evaluation = [Gust(), names["Promote"]()], {"episodes": 1, "every_steps": 20}
    run = train(config(60, **env), callbacks=callbacks, eval=evaluation)
    assert [rollout.reward.unique().tolist() for rollout in run.rollouts] == [[8], [16], [24]]
    assert run.result.eval_return_mean == 21


def test_a_wrappers_copy_of_an_attribute_is_set_with_the_original():
    inner = gym.make("CartPole-v1").unwrapped
    copying, unrelated = gym.Wrapper(inner), gym.Wrapper(inner)
    copying.gravity, unrelated.gravity = inner.gravity, 1.0
    attributes.set_attr(unrelated, "gravity", 2.0)
    assert (unrelated.gravity, inner.gravity) == (2.0, 9.8)
    attributes.set_attr(copying, "gravity", 3.0)
    assert copying.gravity == inner.gravity == 3.0
