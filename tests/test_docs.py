"""The manual's example algorithms train."""

import re
from pathlib import Path

import pytest

import lightning_rl
from tests.support.envs import DelayedCue
from tests.support.runs import differing, learned, retrained, train, train_on

ROOT = Path(__file__).parents[1]


def test_the_algorithm_written_in_one_outside_file_learns_on_two_ranks():
    page = (ROOT / "docs" / "adding-an-algorithm.md").read_text()
    Path("reinforce.py").write_text(re.search(r"(?s)# reinforce\.py\n(.*?)```", page)[1])
    config = {
        "total_steps": 1000,
        "algorithm": {"class_path": "reinforce.py:Reinforce", "rollout_steps": 8},
        "env": f"{DelayedCue.__module__}:DelayedCue",
    }
    first, second = train_on(2, config)
    assert differing(first.weights, second.weights) == []
    assert lightning_rl.evaluate(first.result.last_checkpoint).return_mean == 1
    assert first.agent.act([1.0, 0.0]) == 11


@pytest.mark.parametrize(("page", "path"), [("fast-path", "native"), ("extending", "eager: ")])
def test_the_subclass_on_a_page_trains_on_the_path_that_it_says(page, path):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    code, name = re.search(r"(?s)```python\n(.*?class (\w+).*?)```", text).groups()
    Path("mine.py").write_text(f"import torch\nfrom lightning_rl.algorithms import PPO\n{code}")
    run = train(algorithm={"class_path": f"mine.py:{name}"}, env="CartPole-v1", total_steps=1024)
    assert run.result.fast_path.startswith(path)
    assert retrained(run.weights, run.initial) == list(learned(run.weights))
