"""Follows docs/tutorial.md as a reader would."""

import re
import runpy
import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from lightning_rl.cli import main

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def half_power_return():
    env = gym.wrappers.TimeLimit(runpy.run_path("room.py")["Room"](), 24)
    returns = []
    for seed in range(300):
        env.reset(seed=seed)
        returns.append(sum(env.step([2.0])[1] for _ in range(24)))
    return np.mean(returns)


def test_tutorial_leads_to_a_heater_that_works(capsys):
    printed = {}
    blocks = re.findall(r"(.*?)```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for prose, language, code in blocks:
        if language != "sh":
            Path(re.search(r"Save this as\s`(.+?)`", prose)[1]).write_text(code)
            continue
        for line in code.splitlines():
            match shlex.split(line):
                case ["python", "-m", "lightning_rl", name, *arguments]:
                    assert main([name, *arguments]) == 0, line
                case ["python", name]:
                    runpy.run_path(name)
                case _:
                    pytest.fail(f"cannot run {line}")
            printed[name] = capsys.readouterr().out

    assert half_power_return() == pytest.approx(-110, rel=0.15)
    assert float(re.search(r"Return (\S+)", printed["evaluate"])[1]) > -40
    assert "6 finished" in printed["sweep"]
    assert "Too few seeds" in printed["compare"]
    assert printed["compare"].index("lr=0.003") < printed["compare"].index("lr=0.0001")
    assert "lr=0.003" in Path("report.html").read_text()
    cold, warm = map(float, re.findall(r"(\S+) kW", printed["deploy.py"]))
    assert cold > 3
    assert warm < 1
