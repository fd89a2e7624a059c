"""The CUDA back end on the CPU, under a stand-in for the driver, and on a GPU if there is one."""

from contextlib import contextmanager
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_rl.fastpath import cuda_graph
from tests.support.cases import every_algorithm, every_case
from tests.support.envs import Drift
from tests.support.runs import RAW_UNITS, differing, train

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


class Driver:
    """Follows torch's streams. Like torch before 2.13, it does not undo a failed capture."""

    def __init__(self):
        self.stream, self.sync_mode = Mock(), "default"
        self.graphs, self.warmed_up, self.is_left_capturing = [], set(), False
        self.voids_capture = None  # the number of the one to void

    @contextmanager
    def on_stream(self, stream):
        before, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = before

    def set_sync_debug_mode(self, mode):
        self.sync_mode = mode
        self.warmed_up.add(self.stream)

    @contextmanager
    def capturing(self, graph, stream, capture_error_mode):
        assert stream in self.warmed_up
        self.graphs.append(graph)
        self.stream, self.is_left_capturing, before = stream, True, self.stream
        with graph:
            yield
        if len(self.graphs) == self.voids_capture:
            raise RuntimeError("CUDA error: void")
        self.stream, self.is_left_capturing = before, False


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(cuda_graph, "DEVICE", "cpu")
    stand_ins = {
        "CUDAGraph": Graph,
        "graph": driver.capturing,
        "Stream": lambda device: Mock(),
        "stream": driver.on_stream,
        "current_stream": lambda: driver.stream,
        "current_device": object,
        "set_sync_debug_mode": driver.set_sync_debug_mode,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return driver


@every_case(lambda case: case.is_capturable and "federated" not in case.id)
def test_graphs_train_exactly_as_eager_torch_does(case, driver):
    captured, eager = train(case.on(Drift)), train(case.on(Drift), fast_path=False)
    assert captured.result.fast_path == "cuda_graph"
    assert 2 <= len(driver.graphs) <= 6  # metrics do not cut an update into pieces
    assert differing(captured.weights, eager.weights) == []


@every_algorithm(lambda case: case.id == "sac")
@pytest.mark.parametrize("failing", ["graph", "Stream"])
def test_a_failure_of_the_driver_leaves_an_untouched_eager_run(case, failing, driver, monkeypatch):
    monkeypatch.setattr(torch.cuda, failing, Mock(side_effect=RuntimeError("CUDA error: no")))
    run = train(case.on(Drift))
    assert run.result.fast_path == "eager: capturing it failed with RuntimeError('CUDA error: no')"
    assert differing(run.weights, train(case.on(Drift), fast_path=False).weights) == []


@every_algorithm(lambda case: case.id == "sac")
def test_a_capture_that_fails_half_way_leaves_torch_as_it_was(case, driver):
    stream, driver.voids_capture = driver.stream, 2
    run = train(case.on(Drift), RAW_UNITS)
    assert (
        run.result.fast_path == "eager: capturing it failed with RuntimeError('CUDA error: void')"
    )
    assert (driver.stream, driver.sync_mode, driver.is_left_capturing) == (stream, "default", False)
    assert differing(run.weights, train(case.on(Drift), RAW_UNITS, fast_path=False).weights) == []


@pytest.mark.gpu
@pytest.mark.parametrize("waits", ["always", "in the capture"])
def test_after_a_wait_for_the_device_a_real_gpu_still_draws_and_captures(waits):
    generator, x = torch.Generator("cuda").manual_seed(0), torch.zeros(4, device="cuda")
    captured = []

    def draw():
        x.uniform_(generator=generator)

    def wait():
        captured.append(torch.cuda.is_current_stream_capturing())
        if waits == "always" or captured[-1]:
            x.cpu()

    with pytest.raises(RuntimeError):
        cuda_graph._Graph([draw, wait], {generator})
    assert any(captured) == (waits != "always")
    graph = cuda_graph._Graph([draw], {generator})
    draws = {(function(), x[0].item())[1] for function in (draw, graph, graph, draw)}
    assert len(draws) == 4


@pytest.mark.gpu
@every_case(lambda case: case.is_capturable)
def test_real_graphs_train_as_eager_torch_does(case):
    config = case.on(Drift) | {"trainer": {"accelerator": "cuda"}}
    captured, eager = train(config), train(config, fast_path=False)
    assert captured.result.fast_path == "cuda_graph"
    torch.testing.assert_close(captured.weights, eager.weights, rtol=1e-3, atol=1e-3)
