"""docs/config-keys.md describes every key as the code has it."""

import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "config_keys.py"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


def test_every_key_has_a_meaning_and_every_meaning_a_key(script):
    page = script["reference"]()
    assert (page.undescribed, page.unused) == (set(), set()), "edit scripts/config_keys.yaml"


def test_the_page_is_current(script):
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["reference"]().text, "run python scripts/config_keys.py"
