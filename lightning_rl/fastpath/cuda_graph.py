"""The CUDA back end: each segment between live calls is launched as one graph."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch

from lightning_rl.fastpath.plan import Plan, Step, Steps
from lightning_rl.fastpath.tape import CannotCapture, Op
from lightning_rl.fastpath.watcher import gc_disabled

DEVICE = "cuda"
_WARM_UP_RUNS = 2  # in which cuBLAS and cuDNN choose their kernels and claim their workspaces


def uses_cuda(plan: Plan) -> bool:
    return any(DEVICE in _devices(plan, op) for op in plan.ops if not op.is_view)


def lower(plan: Plan) -> tuple[str, Steps]:
    steps: Steps = []
    for run, calls in plan.segments(lambda op: False):
        on_device: list[Op] = []
        on_host: list[Op] = []
        for op in (op for op in run if not op.is_view):
            devices = _devices(plan, op)
            if len(devices) > 1:  # a graph would freeze the value that is on the host
                raise CannotCapture(f"{op.function} mixes tensors on the host and on the GPU")
            (on_device if devices == {DEVICE} else on_host).append(op)
        if on_device:
            generators = {op.generator for op in on_device if op.generator is not None}
            steps.append((_Graph([plan.torch_step(op) for op in on_device], generators), False))
        steps += [(plan.torch_step(op), op.is_live) for op in on_host + calls]
    return "cuda_graph", steps


def _devices(plan: Plan, op: Op) -> set[str]:
    changing = [ref for ref in op.reads if ref.shape or ref.storage not in plan.constants]
    return {plan.tensor(ref).device.type for ref in changing + op.makes}


@cache
def _side_stream(device: int) -> Any:
    """One for all graphs, as cuBLAS claims a workspace on each stream."""
    return torch.cuda.Stream(device)


class _Graph:
    def __init__(self, steps: list[Step], generators: set[torch.Generator]) -> None:
        self._steps = steps  # they hold the tensors whose addresses the graph keeps
        side = _side_stream(torch.cuda.current_device())
        with _on_stream(side):
            for step in steps * _WARM_UP_RUNS:
                step()
            # A wait for the device would void a capture half-way, which torch does not fully undo.
            with _refusing_syncs():
                for step in steps:
                    step()
        try:
            self._graph = _capture(steps, generators, side)
        except Exception:
            # Before 2.13, torch leaves the generators unusable until a capture has ended well.
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                _capture([], generators, side)
            raise

    def __call__(self) -> None:
        self._graph.replay()


def _capture(steps: list[Step], generators: set[torch.Generator], stream: Any) -> Any:
    graph = torch.cuda.CUDAGraph()
    for generator in generators:
        graph.register_generator_state(generator)
    # Other threads, such as NCCL's watchdog, go on calling CUDA meanwhile.
    capturing = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
    # A failure must not leave torch on the capturing stream, nor a finaliser free a graph.
    with _on_stream(stream), gc_disabled(), capturing:
        for step in steps:
            step()
    return graph


@contextmanager
def _on_stream(stream: Any) -> Iterator[None]:
    """Run the block on `stream`, after the work before it and before the work after it."""
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.current_stream().wait_stream(stream)


@contextmanager
def _refusing_syncs() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
