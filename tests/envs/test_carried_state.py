"""Resuming an env that carries state from one episode to the next."""

import dataclasses
import datetime
import enum
import itertools
import random
import zipfile
from collections import Counter, deque
from decimal import Decimal
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from pettingzoo.utils import BaseParallelWrapper

from lightning_rl.data.checkpoint import read_checkpoint
from tests.support.envs import Probe
from tests.support.runs import train, train_on
from tests.support.teams import Shifts

SECRET, PIN = "s3cret-t0ken", 918273645546372819


class Market(Probe):
    """Moves on one day an episode. Its reward is its day."""

    def __init__(self, start=0, fee=0.0, length=3):
        super().__init__(length=length)
        self.day, self.fee = start, fee

    def reset(self, **kwargs):
        self.move_on()
        return super().reset(**kwargs)

    def move_on(self):
        self.day += 1

    def pay(self, action):
        return float(self.day - self.fee)


class Season(enum.Enum):
    WET, DRY, COLD = range(3)


@dataclasses.dataclass(frozen=True)
class Ledger:
    owner: str
    balance: float


class Busy(Market):
    """Carries a value of each kind, and its reward depends on all of them."""

    def __init__(self):
        super().__init__()
        self.prices = np.zeros(200_000)
        self.date, self.time = datetime.date(2020, 1, 1), pd.Timestamp("2020-01-01")
        self.stock, self.wear, self.size = np.zeros(2), torch.zeros(1), np.float32(1)
        self.view, self.cash = self.stock[1:], Decimal(0)
        self.recent, self.history, self.visits = deque(maxlen=2), [], Counter()
        self.account = {"token": SECRET, "pin": PIN, SECRET: 0, "orders": [{"filled": 0}]}
        self.best = (SECRET, 0)
        self.ledger, self.season = Ledger(SECRET, 0.0), Season.WET
        self.generators = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]

    def move_on(self):
        self.day += 1
        self.date += datetime.timedelta(days=1)
        self.time += pd.Timedelta(hours=1)
        self.stock += 1
        self.wear += 1
        self.cash += Decimal("0.1")
        self.size *= 2
        self.recent.append(self.day)
        self.history.append((self.day, 1.0))
        self.visits[f"town {self.day % 4}"] += 1
        self.account[SECRET] += 1
        self.account["orders"][0]["filled"] += 1
        self.ledger = dataclasses.replace(self.ledger, balance=self.ledger.balance + 1)
        self.best = (SECRET, self.best[1] + 1)
        self.season = Season(self.day % 3)
        self.luck = sum(generator.random() for generator in self.generators)
        self.town = f"town {self.day}"

    def pay(self, action):
        assert self.account["token"] == self.ledger.owner == SECRET
        numbers = [self.date.day, self.time.day + self.time.hour, self.view[0], self.wear]
        numbers += [self.best[1], self.cash]
        numbers += [self.size, sum(self.recent), len(self.history), self.visits["town 2"]]
        numbers += [self.account[SECRET], self.account["orders"][0]["filled"], self.luck]
        return float(sum(map(float, numbers)) + self.ledger.balance + self.season.value)


class Saved(Market):
    """Keeps its day where no attribute shows it."""

    def __init__(self):
        Probe.__init__(self)
        self.load_state_dict({"day": 0, "token": SECRET})

    def move_on(self):
        self.load_state_dict({"day": self.today() + 1, "token": SECRET})

    def pay(self, action):
        return float(self.today())

    def state_dict(self):
        return {"day": self.today(), "token": SECRET}

    def load_state_dict(self, saved):
        assert saved["token"] == SECRET
        self.today = lambda: saved["day"]


class Connecting(Market):
    """Connects on its first reset, so the flag that says so must not be restored."""

    is_connected = False

    def move_on(self):
        if not self.is_connected:
            self.is_connected, self.connection = True, object()
        self.day += bool(self.connection)


class Inflation(gym.Wrapper):
    years = 0

    def reset(self, **kwargs):
        self.years += 1
        return self.env.reset(**kwargs)

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self.years, *rest


class Raises(Shifts):
    def reset(self, seed=None, options=None):
        self.wage += 1
        return super().reset(seed, options)


def markets(num_envs):
    return gym.vector.SyncVectorEnv([Market] * num_envs, autoreset_mode="SameStep")


def markets_in_workers(num_envs):
    makers = [partial(Market, start=100 * i, length=2 + i) for i in range(num_envs)]
    return gym.vector.AsyncVectorEnv(makers, autoreset_mode="SameStep")


def busy_workers(num_envs):
    return gym.vector.AsyncVectorEnv([Busy] * num_envs, autoreset_mode="SameStep")


def busy_members(num_envs):
    return gym.vector.SyncVectorEnv([Busy] * num_envs, autoreset_mode="SameStep")


def config(steps=40, **env):
    return {"algorithm": "a2c", "total_steps": steps, "env": {"id": Market, "num_envs": 2} | env}


def rewards(run):
    return torch.cat([rollout.reward for rollout in run.rollouts]).tolist()


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"kwargs": {"length": 12}},  # stopped in its first episode
        {"kwargs": {"length": 7}},  # and in its second
        {"vectorization": "subprocess", "workers": 2},
        {"schedule": {"fee": [[0, 0.0], [40, 1.0]]}, "kwargs": {"length": 12}},
        {"id": Busy},
        {"id": Saved},
        {"id": Connecting},
        {"id": "CartPole-v1", "max_episode_steps": 3, "wrappers": [Inflation]},
        {"id": Raises, "wrappers": [BaseParallelWrapper]},
    ],
)
def test_a_resumed_env_goes_on_from_its_day(env, caplog):
    whole = rewards(train(config(60, **env)))
    first = train(config(60, **env), stop_at=10)
    with zipfile.ZipFile(first.result.last_checkpoint) as archive:
        stored = b"".join(map(archive.read, archive.namelist()))
    second = train(resume=first.result.last_checkpoint, stop_at=30)
    third = train(resume=second.result.last_checkpoint)
    assert rewards(first) + rewards(second) + rewards(third) == whole
    assert "cannot be restored" not in caplog.text
    assert SECRET.encode() not in stored
    assert PIN.to_bytes(8, "little") not in stored


def test_each_worker_of_an_async_vector_env_goes_on_from_its_own_day():
    first = train(config(20, id=markets_in_workers))  # 10 steps, so on days 6 and 104
    second = train(resume=first.result.last_checkpoint, total_steps=30)
    assert rewards(second)[0] == [7, 105]


def test_workers_carry_every_kind_of_value_that_members_in_this_process_do():
    def resumed(env):
        path = train(config(20, id=env)).result.last_checkpoint
        return rewards(train(resume=path, total_steps=40))

    assert resumed(busy_workers) == resumed(busy_members)


def test_a_run_whose_worker_fails_is_still_saved(caplog):
    def failing(num_envs):
        def make():
            env = Market()
            env.pay = lambda action: 1 / (env.day != 5)
            return env

        return gym.vector.AsyncVectorEnv([make] * num_envs, autoreset_mode="SameStep")

    with pytest.raises(ZeroDivisionError), pytest.warns(UserWarning, match="Worker"):
        train(config(id=failing), checkpoint={"dir": "run"})
    assert read_checkpoint("run/last.ckpt")["lightning_rl"]["env_steps"] == 20
    assert "a worker of failing has failed" in caplog.text


def test_changed_arguments_take_effect():
    path = train(config(20)).result.last_checkpoint  # 10 steps, so on day 4
    resumed = train(resume=path, total_steps=30, env={"kwargs": {"fee": 0.5}})
    assert rewards(resumed)[0][0] == 5 - 0.5  # the changed return ends that day's episode
    path = train(config(20)).result.last_checkpoint
    resumed = train(resume=path, total_steps=30, env={"kwargs": {"start": 100}})
    assert 100 < rewards(resumed)[0][0] < 105


def test_the_day_outlasts_episodes_that_cannot_be_continued():
    path = train(config(20)).result.last_checkpoint
    assert rewards(train(resume=path, total_steps=35, env={"num_envs": 3}))[0] == [4] * 3
    path = train_on(2, config(20))[0].result.last_checkpoint
    assert rewards(train(resume=path, total_steps=30, trainer={"devices": 1}))[0] == [4] * 2
    path = train(config(20, id=markets)).result.last_checkpoint
    assert rewards(train(resume=path, total_steps=30))[0] == [5] * 2


class Counting(Probe):
    def __init__(self):
        super().__init__()
        self.days = itertools.count()


class Lettered(Market):
    name = ""

    def move_on(self):
        self.name += "a"


class Hoarding(Market):
    def move_on(self):
        self.seen = getattr(self, "seen", {})
        self.seen.update({len(self.seen) + i: 0 for i in range(600)})


@pytest.mark.parametrize(
    ("env", "name"), [(Counting, "days"), (Lettered, "name"), (Hoarding, "seen")]
)
def test_what_cannot_be_restored_is_named(env, name, caplog):
    train(resume=train(config(20, id=env)).result.last_checkpoint, total_steps=30)
    assert f"{env.__name__}.{name} cannot be restored" in caplog.text
