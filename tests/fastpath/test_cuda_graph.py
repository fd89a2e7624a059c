"""The CUDA back end on the CPU, under a stand-in for the driver, and on a GPU if there is one."""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_rl.fastpath import cuda_graph
from tests.support.cases import every_algorithm, every_case
from tests.support.envs import Drift
from tests.support.runs import differing, train

pytestmark = pytest.mark.quick


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it repeats kernels on the memory that they had, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.kernels, self.generators = [], set()

    def register_generator_state(self, generator):
        self.generators.add(generator._cdata)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert torch.Tag.data_dependent_output not in function.tags
        if generator := kwargs.get("generator"):
            assert generator._cdata in self.generators
        self.kernels.append((function, args, kwargs, result := function(*args, **kwargs)))
        return result

    def replay(self):
        for function, args, kwargs, places in self.kernels:
            results = function(*args, **kwargs)
            for place, result in zip(
                *map(torch.utils._pytree.tree_leaves, (places, results)), strict=True
            ):
                if isinstance(place, torch.Tensor) and place.data_ptr() != result.data_ptr():
                    place.copy_(result)


@pytest.fixture
def graphs(monkeypatch):
    made = []

    @contextmanager
    def capturing(graph, capture_error_mode):
        made.append(graph)
        with graph:
            yield

    monkeypatch.setattr(cuda_graph, "DEVICE", "cpu")
    stand_ins = {
        "CUDAGraph": Graph,
        "graph": capturing,
        "Stream": lambda device: Mock(),
        "current_stream": Mock,
    }
    for name, stand_in in (stand_ins | {"stream": nullcontext, "current_device": object}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return made


@every_case(lambda case: case.is_capturable and "federated" not in case.id)
def test_graphs_train_exactly_as_eager_torch_does(case, graphs):
    captured, eager = train(case.on(Drift)), train(case.on(Drift), fast_path=False)
    assert captured.result.fast_path == "cuda_graph"
    assert 2 <= len(graphs) <= 6  # metrics do not cut an update into pieces
    assert differing(captured.weights, eager.weights) == []


@every_algorithm(lambda case: case.id == "sac")
@pytest.mark.parametrize("failing", ["graph", "Stream"])
def test_a_failure_of_the_driver_leaves_an_untouched_eager_run(case, failing, graphs, monkeypatch):
    monkeypatch.setattr(torch.cuda, failing, Mock(side_effect=RuntimeError("CUDA error: no")))
    run = train(case.on(Drift))
    assert run.result.fast_path == "eager: capturing it failed with RuntimeError('CUDA error: no')"
    assert differing(run.weights, train(case.on(Drift), fast_path=False).weights) == []


@pytest.mark.gpu
@every_case(lambda case: case.is_capturable)
def test_real_graphs_train_as_eager_torch_does(case):
    config = case.on(Drift) | {"trainer": {"accelerator": "cuda"}}
    captured, eager = train(config), train(config, fast_path=False)
    assert captured.result.fast_path == "cuda_graph"
    torch.testing.assert_close(captured.weights, eager.weights, rtol=1e-3, atol=1e-3)
