"""docs/config-keys.md describes every key as the code has it."""

import runpy
from dataclasses import dataclass
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "config_keys.py"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


def test_the_page_is_current(script):
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "run python scripts/config_keys.py"


def test_a_key_without_help_is_refused(script):
    @dataclass
    class Undocumented:
        lr: float = 0.1

    with pytest.raises(SystemExit, match=r"Undocumented\.lr needs a docstring"):
        list(script["rows"](Undocumented, "algorithm"))
