"""Sizes that memory cannot hold are refused before anything is allocated."""

import pytest

from lightning_rl import InputError, fit
from lightning_rl.data import memory
from tests.support.stores import contents


@pytest.mark.parametrize(
    ("name", "env", "key", "value"),
    [
        ("dqn", "CartPole-v1", "batch_size", 10**10),
        ("dqn", "CartPole-v1", "n_step", 10**9),
        ("dqn", "CartPole-v1", "quantiles", 10_000),
        ("branching_dqn", "Pendulum-v1", "quantiles", 10_000),
        ("sac", "Pendulum-v1", "batch_size", 10**10),
        ("td3", "Pendulum-v1", "n_step", 10**9),
        ("tqc", "Pendulum-v1", "quantiles", 10_000),
    ],
)
def test_the_setting_that_does_not_fit_is_named(name, env, key, value, monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "memory_limit", lambda: 16 * 10**9)
    with pytest.raises(InputError, match=f"needs .* GB.*lower algorithm.{key}"):
        fit({"env": env, "algorithm": {"name": name, key: value}})
    assert not contents(tmp_path, "*.ckpt")


def test_allocations_that_fit_one_by_one_are_added_up(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 100)
    small, large = memory.MemoryNeed("a", "one", 40), memory.MemoryNeed("b", "two", 60)
    memory.check_all_fit_in_memory([large, small])
    with pytest.raises(InputError, match=r"two, with the rest of the run.*lower b"):
        memory.check_all_fit_in_memory([large, small, small])
