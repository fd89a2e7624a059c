"""Follows docs/tutorial.md as a reader would."""

import re
import runpy
import shlex
from collections import defaultdict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from lightning_rl.cli import main

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def steady_return():
    env = gym.wrappers.TimeLimit(runpy.run_path("room.py")["Room"](), 24)
    returns = []
    for seed in range(300):
        env.reset(seed=seed)
        returns.append(sum(env.step([2000])[1] for _ in range(24)))
    return np.mean(returns)


def test_tutorial_leads_to_a_heater_that_works(capsys):
    printed = defaultdict(str)
    blocks = re.findall(r"(.*?)```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for prose, language, code in blocks:
        if language != "sh":
            Path(re.search(r"Save this as\s`(.+?)`", prose)[1]).write_text(code)
            continue
        for line in code.splitlines():
            match shlex.split(line):
                case ["lightning-rl", name, *arguments]:
                    assert main([name, *arguments]) == 0, line
                case ["python", name]:
                    runpy.run_path(name)
                case _:
                    pytest.fail(f"cannot run {line}")
            printed[name] += capsys.readouterr().out

    assert steady_return() == pytest.approx(-11_000, rel=0.15)
    at_home, moved, tuned = map(float, re.findall(r"Return (\S+)", printed["evaluate"]))
    assert at_home > -2500
    assert tuned > 0.7 * moved
    assert "kwh: " in printed["evaluate"]
    assert "6 finished" in printed["sweep"]
    assert "Too few seeds" in printed["compare"]
    assert "same episodes" not in printed["compare"]
    assert printed["compare"].index("schedule.leak=[[") < printed["compare"].index("leak=unset")
    assert "schedule.leak" in Path("report.html").read_text()
    cold, warm = map(float, re.findall(r"(\S+) W", printed["deploy.py"]))
    assert cold > 4500
    assert warm < 1500
