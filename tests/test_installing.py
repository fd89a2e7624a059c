"""The package, installed away from the checkout, and what its commands import."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stores import training_runs

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
PIP += ["--no-compile", "--no-build-isolation", "--target", "site"]
# Runs each command line of its argument, and lists the modules that it then has.
COMMANDS = """
import json, sys
from contextlib import suppress
from pathlib import Path
from lightning_rl import cli

assert Path(cli.__file__).is_relative_to(Path("site").resolve())
for arguments in json.loads(sys.argv[1]):
    with suppress(SystemExit):
        assert cli.main(arguments) == 0
Path("modules").write_text(" ".join(sys.modules))
"""


def run(*commands):
    """What they print, and the modules that they import."""
    python = [sys.executable, "-c", COMMANDS, json.dumps(commands)]
    printed = subprocess.check_output(python, env=os.environ | {"PYTHONPATH": "site"}, text=True)
    return printed, set(Path("modules").read_text().split())


def test_the_wheel_trains_and_records_a_preset_with_only_the_imports_that_it_needs():
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory"]
    subprocess.run([*build, Path.cwd()], cwd=ROOT, check=True)
    subprocess.run([*PIP, *Path().glob("*.whl")], check=True)

    names = [x.stem for x in Path("site/lightning_rl/cli").glob("[a-z]*.py")]
    printed, modules = run(["--help"], *([name, "--help"] for name in names))
    assert printed.count("usage: ") == 1 + len(names) > 10
    assert not modules & {"torch", "mlflow", "numpy", "omegaconf", "pydantic"}

    printed, modules = run(["fit", "--config", "ppo/cartpole", "total_steps=1024", "--json"])
    (recorded,), result = training_runs(), json.loads(printed)
    assert (result["env_steps"], result["run_id"]) == (1024, recorded.info.run_id)
    assert (recorded.info.status, "train/return" in recorded.data.metrics) == ("FINISHED", True)
    assert "lightning_rl.algorithms.ppo" in modules
    unused = "mlflow sqlalchemy pandas numba optuna imageio jinja2 onnx pettingzoo mo_gymnasium"
    assert not modules & {*unused.split(), "lightning_rl.algorithms.dqn"}


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a clone")
def test_a_git_url_gives_the_command_the_presets_and_the_shipped_policy():
    subprocess.run([*PIP, f"git+{ROOT.as_uri()}"], check=True)
    printed, modules = run(["presets"])
    assert "ppo/cartpole" in printed
    assert not modules & {"torch", "mlflow"}
    assert Path("site/bin/lightning-rl").is_file()
    assert list(Path("site/lightning_rl/mapf").rglob("*.ckpt"))
