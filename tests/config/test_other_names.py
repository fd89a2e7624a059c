"""Other libraries' names lead to our key of the same meaning."""

import re
from pathlib import Path

import pytest

from lightning_rl import InputError
from lightning_rl.config import read_config

PAGE = Path(__file__).parents[2] / "docs" / "stable-baselines3.md"


def hint(algorithm, key):
    with pytest.raises(InputError) as refusal:
        read_config([{"algorithm": algorithm, "env": "CartPole-v1"}], [f"{key}=1"]).resolve()
    return re.search(r"did you mean '(.*)'", str(refusal.value))[1]


def test_every_row_of_the_page_is_the_hint_that_its_algorithms_give():
    rows = re.findall(r"(?m)^\| `(\w+)` \| `([\w.]+)` \| ([\w, ]+) \|", PAGE.read_text())
    assert len(rows) > 30
    for theirs, ours, names in rows:
        for name in ("ppo, sac" if names == "all" else names).split(", "):
            assert hint(name, f"algorithm.{theirs}") == hint(name, theirs) == ours


def test_a_key_of_the_env_under_eval_leads_to_the_held_out_env():
    assert hint("ppo", "eval.kwargs") == "eval.env.kwargs"
