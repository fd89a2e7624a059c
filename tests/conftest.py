import gc
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Child processes start in a temporary folder, and import the package and tests.support from here.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
for name in ("TRACKING_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID", "RUN_ID"):
    os.environ.pop(f"MLFLOW_{name}", None)
for name in [name for name in os.environ if name.startswith("SLURM_")]:
    del os.environ[name]  # or a test's signal would requeue the job that runs the tests
gc.set_threshold(20_000)  # as the command line does; a pass over the libraries takes 0.3 s


@pytest.fixture(autouse=True, scope="session")
def on_one_thread():
    import torch

    torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def as_a_new_account(tmp_path_factory):
    for name in ("XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        os.environ[name] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_runtest_setup(item):
    import torch  # not at the top, where xdist's main process would wait for it

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("posix") and sys.platform == "win32":
        pytest.skip("Windows lacks what it uses")


def _case_id(item):
    case = item.callspec.params.get("case") if hasattr(item, "callspec") else None
    return getattr(case, "id", "")


def pytest_collection_modifyitems(items):
    items.sort(key=_case_id)  # so that one process gets the tests that share a case's stock runs
    items.sort(key=lambda item: not item.get_closest_marker("slurm"))  # which wait for minutes
