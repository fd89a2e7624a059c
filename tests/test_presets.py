"""Every preset can be built for two ranks, and sets no key in vain."""

import importlib.util
from pathlib import Path

import gymnasium as gym
import pytest

from lightning_rl.config import list_presets, read_config
from lightning_rl.core.ranks import Ranks
from lightning_rl.experiment.fitting import build_algorithm
from tests.support.datasets import write_with_minari


@pytest.mark.parametrize("preset", list_presets())
def test_a_preset_builds_and_splits_over_two_devices(preset):
    if "mario" in preset and not importlib.util.find_spec("gym_super_mario_bros"):
        pytest.skip("needs the mario extra")
    Path("my.map").write_text("type octile\nheight 12\nwidth 12\nmap\n" + 12 * ("." * 12 + "\n"))
    overrides = ["env.kwargs.maps=my.map"] if preset == "pico/fine_tune" else []
    if "dataset" in read_config([preset]).layers.values:
        overrides = [f"dataset.path={write_with_minari('swings-v0', gym.make('Pendulum-v1'), 1)}"]
    algorithm = build_algorithm(read_config([preset], overrides).resolve())
    algorithm.check_resources(Ranks(0, 2))
    assert [x for x in algorithm.config_warnings() if "has no effect" in x] == []
    learner = getattr(algorithm, "global_model", algorithm)
    assert type(learner).__name__.lower() == preset.split("/")[0].replace("_", "")
    assert list_presets()[preset]
