"""The configurations that the conformance suite runs.

Each module in tests/conformance/cases lists its `CASES`. A registered algorithm with none is run
with its default settings, so it joins the suite by existing.

A check of the algorithm's own code takes `every_case` or `every_algorithm`. A check of code that it
inherits takes `every_family` or `across`, which run each copy of that code once.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch

from lightning_rl.algorithms.registry import class_names, find_algorithm

NOT_ON_GYMNASIUM = {"pico"}  # keeps the same promises on its own world, in its own tests


def state_value(agent, observation):
    return agent.policy.value(torch.tensor([observation]), agent.policy.initial_state(1)).item()


@dataclass(frozen=True)
class Case:
    """`config` is small and quick: it must update within `short_steps`, with four envs."""

    id: str
    config: dict
    actions: tuple[str, ...] = ("discrete", "box")  # keys of ACTION_SPACES; the others are refused
    short_steps: int = 256
    learning_steps: int = 3000  # enough for the probe tasks, with `learning` laid over `config`
    learning: dict = field(default_factory=dict)
    value: Callable = state_value  # of (agent, observation), for the first objective
    objectives: int = 0  # if set, every env pays a vector of this many rewards
    is_capturable: bool = True  # its update runs on the fast path
    is_variant: bool = False  # a variant skips what its algorithm's main case shows for the core
    is_minor: bool = False  # it only joins parts that other cases show; it must learn and resume
    is_offline: bool = False  # it learns from a dataset, so only tests that say so take it
    is_local: Callable = lambda name: False  # which weights may differ between ranks

    @property
    def algorithm(self):
        return find_algorithm(self.config["algorithm"]["name"])

    @property
    def family(self):
        """Equal for algorithms that have the same base class and gather their data alike."""
        base = next(x for x in self.algorithm.__mro__ if ".core." in x.__module__)
        return base, self.algorithm.collect, bool(self.config["algorithm"].get("federation"))

    def with_class(self, subclass, env, **kwargs):
        """As `on`, for a subclass of this case's algorithm."""
        config = self.on(env, **kwargs)
        settings = {key: x for key, x in config["algorithm"].items() if key != "name"}
        return config | {"algorithm": {"class_path": subclass, **settings}}

    def on(self, env, actions=None, **kwargs):
        """A config for a short run on a Gymnasium id or on a class from tests.support.envs."""
        section = {"id": env, "num_envs": 4, "kwargs": kwargs}
        if not isinstance(env, str):
            kwargs["actions"] = actions or self.actions[0]
            section["id"] = f"{env.__module__}:{env.__name__}"
        if self.objectives:
            wrapper = "tests.support.envs:Objectives"
            section["wrappers"] = [{"class_path": wrapper, "init_args": {"count": self.objectives}}]
        own = self.config.get("env", {})
        return {**self.config, "total_steps": self.short_steps, "env": section | own}


def _all_cases():
    files = sorted((Path(__file__).parents[1] / "conformance" / "cases").glob("*.py"))
    modules = [importlib.import_module(f"tests.conformance.cases.{file.stem}") for file in files]
    cases = [case for module in modules for case in module.CASES]
    covered = {case.config["algorithm"]["name"] for case in cases} | NOT_ON_GYMNASIUM
    missing = [name for name in class_names().values() if name not in covered]
    return cases + [Case(name, {"algorithm": {"name": name}}) for name in missing]


def _parametrize(cases):
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.id)


def every_case(keep=lambda case: True, with_minor=False, offline=False):
    """Parametrise a test over `case`. With `offline`, it must not count on training envs."""
    cases = [case for case in _all_cases() if offline or not case.is_offline]
    return _parametrize(x for x in cases if keep(x) and (with_minor or not x.is_minor))


def every_algorithm(keep=lambda case: True, offline=False):
    """As `every_case`, without the variants."""
    return every_case(lambda case: not case.is_variant and keep(case), offline=offline)


def every_family(*attributes, among=None):
    """The first algorithm of each family, and any other in which one of `attributes` differs."""
    firsts = {}
    for case in (among or every_algorithm()).args[1]:
        key = case.family, *(getattr(case.algorithm, name, None) for name in attributes)
        firsts.setdefault(key, case)
    return _parametrize(firsts.values())


def across(name, values, among=None):
    """Parametrise over `case` and `name`: every algorithm with the first value, and every family
    with them all. It is for values that only inherited code tells apart."""
    firsts = every_family(among=among).args[1]
    pairs = [
        pytest.param(case, value, id=f"{value}-{case.id}")
        for case in (among or every_algorithm()).args[1]
        for value in (values if case in firsts else values[:1])
    ]
    return pytest.mark.parametrize(("case", name), pairs)
