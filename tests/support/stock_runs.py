"""Runs that many conformance tests start from or compare with. Nothing may change them."""

from tests.support.envs import Drift
from tests.support.runs import train

NORMALIZED = {"network": {"normalize_observations": True}}
EVALUATED = {"eval": {"episodes": 2, "every_steps": 85}}

_RUNS = {}


def stock_run(case, *sections, **kwargs):
    """`case` on `Drift(**kwargs)`, trained once in each process. Call it before any patching."""
    key = repr((case.id, sections, kwargs))
    if key not in _RUNS:
        _RUNS[key] = train(case.on(Drift, **kwargs), *sections)
    return _RUNS[key]


def eager_run(case):
    return stock_run(case, {"fast_path": False})
