"""The hint for an id that is not registered."""

import sys
from pathlib import Path

import pytest

from lightning_rl import InputError
from lightning_rl.envs import unknown_ids
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import find_env

PACKAGES = {  # laid out as highway-env, MiniGrid and panda-gym are, and two that register nothing
    "roadway_env/__init__.py": "register(id='roadway-fast-v0')\nregister(\n  id='merging-v0',\n)",
    "minimaze/__init__.py": "",
    "minimaze/envs/__init__.py": "for id in ['MiniMaze-Empty-5x5-v0']: gymnasium.register(id)",
    "koala_gym/__init__.py": "for task in TASKS: gymnasium.register(f'Koala{task}-v3')",
    "agents/__init__.py": "# registered elsewhere\nenv = gym.make('merging-v0'), 'Lost-v0'",
    "lost/__init__.py": "atexit.register(print)",
}


@pytest.fixture(autouse=True)
def installed(monkeypatch, tmp_path):
    for name, text in PACKAGES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"raise SystemExit('it was imported')\n{text}")
    for name in ("roadway_env", "koala_gym", "agents"):
        Path(f"{name}-1.dist-info").mkdir()
        Path(f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nRequires-Dist: gymnasium\n")
    monkeypatch.syspath_prepend(tmp_path)
    own = list(unknown_ids.metadata.distributions(path=[str(tmp_path)]))
    monkeypatch.setattr(unknown_ids.metadata, "distributions", lambda: own)  # which saves time


@pytest.mark.parametrize(
    ("id", "hint"),
    [
        ("roadway-fast-v0", "use 'roadway_env:roadway-fast-v0'"),
        ("merging-v0", "use 'roadway_env:merging-v0'"),
        ("merging-v7", "use 'roadway_env:merging-v0'"),
        ("MiniMaze-Empty-5x5-v0", "use 'minimaze.envs:MiniMaze-Empty-5x5-v0'"),
        ("KoalaReach-v3", "use 'koala_gym:KoalaReach-v3'"),
        ("Lost-v0", "use 'PACKAGE:Lost-v0'"),
        ("DeepSea-v0", "did you mean 'lightning_rl/DeepSea-v0'"),
    ],
)
def test_the_package_that_registers_an_id_is_named_and_not_imported(id, hint):
    with pytest.raises(InputError, match=hint):
        find_env(EnvConfig(id=id))
    assert not {"roadway_env", "minimaze", "koala_gym", "agents", "lost"} & set(sys.modules)


@pytest.mark.parametrize("id", ["highway-fast-v0", "CartPoleSwingUp-v0", "HopperBulletEnv-v0"])
def test_another_env_with_a_similar_name_is_not_offered(id):
    with pytest.raises(InputError) as error:
        find_env(EnvConfig(id=id))
    assert all(name.endswith(f":{id}") for name in str(error.value).split("'")[3::2])
