"""The back end of `algorithm.compile`: each segment between live calls is compiled whole."""

import operator
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from lightning_rl.fastpath.plan import Plan, Step, Steps
from lightning_rl.fastpath.tape import Op, Ref, replace
from lightning_rl.nn.internals import foreach_copy_

_FEWEST_OPS = 8  # a shorter segment is not worth compiling


def lower(plan: Plan) -> tuple[str, Steps]:
    steps: Steps = []
    # Random operations are left to torch, since Inductor would use its own generator.
    for run, after in plan.segments(lambda op: op.generator is not None):
        if sum(not op.is_view for op in run) >= _FEWEST_OPS:
            steps.append((_compile(plan, run), False))
            run = []
        steps += [(plan.torch_step(op), op.is_live) for op in run + after if not op.is_view]
    return "inductor", steps


def _compile(plan: Plan, run: list[Op]) -> Step:
    graph = fx.Graph()
    inputs: list[Tensor] = []
    nodes: dict[Ref, fx.Node] = {}

    def node(ref: Ref) -> fx.Node:
        if ref not in nodes:  # it was made before this segment
            with graph.inserting_before():
                nodes[ref] = graph.placeholder(f"input_{len(inputs)}")
            inputs.insert(0, plan.tensor(ref))
        return nodes[ref]

    for op in run:
        call = graph.call_function(op.function, *replace(Ref, node, (op.args, op.kwargs)))
        if isinstance(op.result, Ref):
            nodes[op.result] = call
        for i, ref in enumerate(op.result if isinstance(op.result, list | tuple) else ()):
            if isinstance(ref, Ref):
                nodes[ref] = graph.call_function(operator.getitem, (call, i))
    inside = {id(op) for op in run}
    others = [op for op in plan.ops if id(op) not in inside and not op.is_view]
    wanted = plan.kept | {ref.storage for op in others for ref in op.reads}
    outputs = [ref for op in run for ref in op.makes if ref.storage in wanted]
    graph.output([nodes[ref] for ref in outputs])
    # Inductor's Python wrapper costs more than a small network's kernels.
    options = {"cpp_wrapper": all(tensor.is_cpu for tensor in inputs)}
    with torch.no_grad():
        compiled = torch._inductor.compile(fx.GraphModule({}, graph), inputs, options)  # type: ignore[arg-type]
    return partial(_run, compiled, inputs, [plan.tensor(ref) for ref in outputs])


def _run(compiled: Any, inputs: list[Tensor], places: list[Tensor]) -> None:
    results = compiled(*inputs)
    if places:
        foreach_copy_(places, list(results))
