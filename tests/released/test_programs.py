"""Programs written against earlier releases still run. They are never edited, only added to."""

import runpy
from pathlib import Path

import pytest

from tests.support.processes import Child

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_it_runs_and_its_own_assertions_hold(program):
    names = Child(lambda: list(runpy.run_path(str(program), run_name="__main__"))).result()
    assert "__file__" in names
