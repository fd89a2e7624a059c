import gc
import os
import zlib
from collections import defaultdict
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


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_runtest_setup(item):
    import torch  # not at the top, where xdist's main process would wait for it

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


# `scripts/test -m quick`: the maths, the fast path, and each algorithm's main promises.
QUICK = (
    *("tests/functional/", "tests/fastpath/", "tests/data/", "tests/config/test_config.py"),
    *("tests/nn/test_optimizers.py", "tests/nn/test_distributions.py", "tests/test_schema.py"),
    "test_its_agent_acts_as_it_did",
    "test_it_resumes_from_its_own_weights_optimisers_and_episodes",
    "test_an_edit_to_the_source_is_captured_and_changes_the_weights",
    "test_captured_and_eager_runs_agree_in_weights_and_metrics",
    "test_a_stopped_run_resumes_exactly",
    "test_two_ranks_are_captured_and_agree_with_ddp[ppo]",
    # What leans on each library, for scripts/check_bounds.py.
    *(
        "tests/tracking/test_environment.py",
        "tests/test_private_apis.py",
        "tests/envs/test_factory",
    ),
    "test_a_fit_is_one_mlflow_run_that_evaluate_can_name",
    "test_a_fork_names_its_parent_in_mlflow",
    "test_a_job_stopped_twice_and_requeued_is_one_run_with_the_same_weights[2]",
    "tests/test_manual.py",
)


def _case_id(item):
    case = item.callspec.params.get("case") if hasattr(item, "callspec") else None
    return getattr(case, "id", "")


def _beyond_their_samples(items):
    """All but `count` cases of each test that is marked `sample(count)`. The choice is by a hash of
    the name, so it is the same in every run and differs from one test to the next."""
    tests = defaultdict(list)
    for item in items:
        if (mark := item.get_closest_marker("sample")) and mark.args[0] is not None:
            tests[item.function, mark.args[0]].append(item)
    for (_, count), cases in tests.items():
        yield from sorted(cases, key=lambda item: zlib.crc32(item.name.encode()))[count:]


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    items.sort(key=_case_id)  # so that one process gets the tests that share a case's stock runs
    items.sort(key=lambda item: not item.get_closest_marker("slurm"))  # which wait for minutes
    for item in items:
        if any(part in item.nodeid for part in QUICK):
            item.add_marker("quick")
    for item in _beyond_their_samples(items):
        item.add_marker("exhaustive")
