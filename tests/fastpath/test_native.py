"""Machine code gives torch's values, whatever the shapes, layouts, types and numbers."""

import math
import random
import re
import sys
from functools import partial

import pytest
import torch
from llvmlite import binding
from torch.nn import functional

from lightning_rl import RunError
from lightning_rl.fastpath import native
from lightning_rl.fastpath.native import jit, kernels, routine
from lightning_rl.fastpath.native.formulas import FORMULAS
from lightning_rl.fastpath.native.operations import OPERATIONS
from lightning_rl.fastpath.plan import Plan
from lightning_rl.fastpath.tape import Tape
from tests.support.capturing import capture
from tests.support.processes import Child

pytestmark = pytest.mark.quick

aten = torch.ops.aten
FLOATS = torch.float32, torch.float64
ALL = *FLOATS, torch.int64, torch.bool
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0]


class Draw:
    """Random arguments for one example, which share a shape and by default a type."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype, self.has_special_values = FLOATS[seed % 4 == 3], seed % 3 == 2
        self.shape = [self.size() for _ in range(self.random.randint(1, 3))]
        self.dim = self.random.randrange(-len(self.shape), len(self.shape))
        if seed % 10 == 9 and len(self.shape) > 1:
            self.shape[self.dim - 1 if self.dim > 0 else self.dim + 1] = 0

    def size(self):
        return self.random.choice([1, 2, 3, 8, 19])

    def __call__(self, *shape, types=None):
        """A tensor that may be transposed, have gaps, start at an offset or repeat itself."""
        shape, dtype = shape or self.shape, self.random.choice(types or [self.dtype])
        order = self.random.sample(range(len(shape)), len(shape))
        is_plain = self.random.random() < 0.5
        order = sorted(order) if is_plain else order
        steps = [1 if is_plain else self.random.choice([1, 1, 2]) for _ in shape]
        size = [shape[i] * steps[i] + (not is_plain) for i in order]
        x = 2 * torch.randn(size, generator=self.generator, dtype=torch.float64)
        if self.has_special_values and dtype.is_floating_point:
            special = torch.tensor(SPECIAL)[torch.randint(7, size, generator=self.generator)]
            x = torch.where(torch.rand(size, generator=self.generator) < 0.2, special, x)
        x = (x > 0 if dtype == torch.bool else x.to(dtype)).movedim([*range(len(shape))], order)
        x = x[tuple(slice(not is_plain, None, step) for step in steps)]
        return x[:1].expand(shape) if not is_plain and self.random.random() < 0.2 else x

    def other(self, types=None):
        """A tensor that broadcasts to the shape."""
        shape = [self.random.choice([n, n, 1]) for n in self.shape]
        x = self(*shape[self.random.randrange(len(shape)) :], types=types)
        return x.flatten()[0] if x.numel() and self.random.random() < 0.1 else x

    def operand(self, types=None):
        return self.random.choice([2, -0.3, self.other(types), self.other(types)])

    def dims(self):
        count = len(self.shape)
        return self.random.sample(range(count), self.random.randint(1, count)), self.dim < 0

    def index(self):
        shape = list(self.shape)
        shape[self.dim] = 2
        return torch.randint(self.shape[self.dim], shape, generator=self.generator)

    def matrices(self, *batch):
        m, k, n = (self.random.choice([0, 1, 1, 2, 3, 7, 13, 16, 47]) for _ in range(3))
        addend = self(*self.random.choice([(n,), (m, 1), (*batch, m, n)]))
        return addend, self(*batch, m, k), self(*batch, k, n)


BOOL, MASKS = [torch.bool], [torch.bool, torch.int64]
UNARY = "neg abs sign sgn reciprocal sqrt rsqrt exp expm1 log log1p tanh sigmoid relu"
# For each operation, what draws its arguments.
ARGUMENTS = {
    **dict.fromkeys(UNARY.split(), lambda d: [d()]),
    **dict.fromkeys(("add", "mul"), lambda d: [d(types=ALL), d.operand(ALL)]),
    **dict.fromkeys(("sub", "rsub", "div"), lambda d: [d(), d.operand(ALL[:3])]),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), lambda d: [d(types=ALL), d.operand()]),
    **dict.fromkeys(("logical_and", "logical_or"), lambda d: [d(types=ALL), d.other(BOOL)]),
    **dict.fromkeys(("bitwise_and", "bitwise_or"), lambda d: [d(types=MASKS), d.other(MASKS)]),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda d: [d(types=MASKS)]),
    **dict.fromkeys(("maximum", "minimum"), lambda d: [d(), d.other()]),
    **dict.fromkeys(("clamp_min", "clamp_max"), lambda d: [d(), d.operand()]),
    **dict.fromkeys(("tanh_backward", "sigmoid_backward"), lambda d: [d(), d()]),
    "clamp": lambda d: [d(), *d.random.choice([(-1, 0.5), (None, 1), (d.other(), d.other())])],
    "addcmul": lambda d: [d(), d.other(), d.other()],
    "lerp": lambda d: [d(), d.other(), d.random.choice([0.1, 0.9, 1])],
    "pow": lambda d: [d(), d.random.randint(1, 4)],
    "where": lambda d: [d(types=BOOL), d.other(), d.other()],
    "masked_fill": lambda d: [d(), d.other(BOOL), -math.inf],
    "threshold_backward": lambda d: [d(), d(), 0],
    "softplus": lambda d: [d(), 2, 5],
    "softplus_backward": lambda d: [d(), d(), 2, 5],
    "mse_loss": lambda d: [d(), d(), 0],
    "mse_loss_backward": lambda d: [d(), d(), d(), 0],
    "huber_loss": lambda d: [d(), d(), 0, 0.7],
    "huber_loss_backward": lambda d: [d(), d(), d(), 0, 0.7],
    "clone": lambda d: [d(types=ALL)],
    "copy_": lambda d: [d(types=ALL).contiguous(), d.other(MASKS if d.dim else [torch.float32])],
    "_to_copy": lambda d: [d()],
    "fill_": lambda d: [d(types=ALL).contiguous(), 3],
    "zero_": lambda d: [d().contiguous()],
    "_foreach_lerp_": lambda d: [[d().contiguous(), d(5).contiguous()], [d(), d(5)], 0.2],
    **dict.fromkeys(("cat", "stack"), lambda d: [[d(), d(types=ALL)], d.dim]),
    "mm": lambda d: d.matrices()[1:],
    "bmm": lambda d: d.matrices(2)[1:],
    "addmm": lambda d: d.matrices(),
    "baddbmm": lambda d: d.matrices(3),
    "dot": lambda d: [d(d.shape[0]), d(d.shape[0])],
    "sum": lambda d: d.random.choice([[d()], [d(types=ALL), *d.dims()]]),
    "mean": lambda d: d.random.choice([[d()], [d(), *d.dims()]]),
    "linalg_vector_norm": lambda d: [d(), 2, *d.dims()],
    **dict.fromkeys(("amax", "amin"), lambda d: [d(types=ALL), [d.dim], d.dim < 0]),
    "argmax": lambda d: [d(types=ALL[:3]), d.dim, d.dim < 0],
    "gather": lambda d: [d(), d.dim, d.index()],
    "scatter_add": lambda d: [d(), d.dim, index := d.index(), d(*index.shape)],
    "_log_softmax": lambda d: [d(), d.dim, False],
    "_log_softmax_backward_data": lambda d: [d(), d(), d.dim, d.dtype],
}
OPTIONS = {"sub": {"alpha": 0.3}, "addcmul": {"value": -2}, "_to_copy": {"dtype": torch.bool}}


def replayed(function, *arguments):
    """The result of `function` and what it wrote, from machine code alone and from torch."""
    tape = Tape()
    with tape.recording():
        result = function(*arguments)
    refs = [x for op in tape.ops for x in op.writes] if result is None else [tape.ref(result)]
    expected = [tape.tensor(ref).clone() for ref in refs]
    tape.undo()
    for op in tape.ops:
        for ref in op.makes:
            tape.storages[ref.storage].fill_(85)
    plan = Plan(tape, refs)
    for step, _ in native.lower(plan)[1]:
        assert isinstance(step, routine.Routine)
        step()
    return [plan.tensor(ref) for ref in refs], expected


def test_every_operation_has_examples():
    fills = {name for name in OPERATIONS if "empty" in name or "zeros" in name}
    names = {name if name in OPERATIONS else name.removesuffix("_") for name in ARGUMENTS}
    assert names == OPERATIONS.keys() - fills


@pytest.mark.parametrize("name", ARGUMENTS)
def test_an_operation_agrees_with_torch(name):
    function = partial(getattr(aten, name), **OPTIONS.get(name, {}))
    for seed in range(20):
        ours, expected = replayed(function, *ARGUMENTS[name](Draw(seed)))
        tolerance = 1e-12 if expected[0].dtype == torch.float64 and seed % 4 == 3 else 3e-5
        torch.testing.assert_close(ours, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "softplus"])
def test_a_function_is_right_to_a_few_bits_from_the_smallest_number_to_the_largest(name, dtype):
    limits = torch.finfo(dtype)
    powers = torch.linspace(math.log(limits.tiny) - 15, math.log(limits.max), 4000, dtype=dtype)
    x = torch.cat([powers.exp(), -powers.exp(), powers, powers / 100, 1 + powers / 1000])
    ours, expected = replayed(getattr(aten, name), x)
    torch.testing.assert_close(
        ours, expected, rtol=4 * limits.eps, atol=limits.tiny, equal_nan=True
    )


@pytest.mark.parametrize("size", [16, 64])
def test_the_vectors_of_other_processors_give_the_same_values(size, monkeypatch):
    monkeypatch.setattr(routine, "VECTOR_BYTES", size)
    draw = Draw(0)
    ours, expected = replayed(lambda a, b: (a @ b).tanh().sum(1), draw(7, 5), draw(5, 49))
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("triple", ["arm64-apple-macosx", "x86_64-pc-windows-msvc-elf"])
def test_kernels_call_no_library_on_the_plainest_processor_of_another_platform(triple, monkeypatch):
    texts, operand = [], kernels.Operand(torch.float32, False)
    monkeypatch.setattr(jit, "_compile", texts.append)
    for name in ("exp", "log", "tanh", "rsqrt"):
        kernels.elementwise.__wrapped__(FORMULAS[name], None, torch.float32, 8, operand, operand)
    kernels.product.__wrapped__(torch.float32, 6, 16)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(opt=1, jit=True)
    code = "".join(machine.emit_assembly(binding.parse_assembly(text)) for text in texts)
    instructions = set(re.findall(r"(?m)^\t(\w+)", code))
    assert instructions & {"ret", "retq"}
    assert not instructions & {"bl", "blr", "callq"}


def with_gradients(expression):
    def function(x, y):
        x, y = (z.detach().requires_grad_() for z in (x, y))
        result = expression(x, y)
        return result.detach(), torch.autograd.grad(result.sin().sum(), (x, y))

    return function


def in_place(x, y):
    z = torch.zeros_like(x).add_(x.detach()).mul_(y.detach()).add_(1, alpha=2).clamp_(-1, 1)
    z[..., :1].zero_()
    return z.relu_() + x * y


EXPRESSIONS = {
    "in place": in_place,
    "no kernel": lambda x, y: functional.layer_norm(x.cumsum(-1), x.shape[-1:]) + y.sort()[0],
    "other overloads": lambda x, y: x.div(y, rounding_mode="floor") + x**5 + 2**y + x.norm(1),
    "other types": lambda x, y: x * y.to(torch.int32) + (y.to(torch.uint8) > 1) + y,
    "wide": lambda x, y: (x[0].repeat(140, 70) @ y[1].repeat(140, 70).T / 99).tanh()[:3, :5],
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_machine_code_and_torch_share_a_replay(name):
    function = with_gradients(EXPRESSIONS[name])
    captured = capture(function)
    for seed in range(3):
        x, y = 2 * torch.rand(2, 2, 3, 5, generator=torch.Generator().manual_seed(seed))
        torch.testing.assert_close(captured(x, y), function(x, y), rtol=1e-3, atol=1e-3)
    assert (captured.backend, captured.eager_reason) == ("native", None)


@pytest.mark.parametrize("index", [-1, 2, 2**40])
def test_an_index_out_of_range_is_an_error_as_in_torch(index):
    captured = capture(lambda x, i: x.gather(-1, i))
    assert captured(torch.eye(2), torch.tensor([[0], [0]])).tolist() == [[1], [0]]
    with pytest.raises(IndexError, match="out of bounds"):
        captured(torch.eye(2), torch.tensor([[index], [0]]))
    assert captured(torch.eye(2), torch.tensor([[1], [1]])).tolist() == [[0], [1]]


def test_a_network_of_another_size_compiles_nothing():
    def compiled_after(size):
        replayed(lambda x: (x @ x).tanh().mean(), torch.ones(size, size))
        return kernels.elementwise.cache_info().misses, kernels.product.cache_info().misses

    assert compiled_after(48) == compiled_after(96)


@pytest.mark.parametrize(
    "move", [lambda x: x.resize_(2**20).resize_(9), torch.Tensor.share_memory_]
)
def test_a_tensor_that_moves_between_unguarded_steps_is_followed(move):
    weight = torch.ones(9)
    step = capture(lambda x: x * weight).on_arrays(torch.ones(9))
    move(weight).fill_(2)
    assert step(torch.ones(9).numpy())[0].tolist() == [2] * 9


def test_a_storage_that_is_freed_between_unguarded_steps_is_an_error():
    weight = torch.ones(9)
    step = capture(lambda x: x * weight).on_arrays(torch.ones(9))
    weight.untyped_storage().resize_(0)
    with pytest.raises(RunError, match="storage was freed"):
        step(torch.ones(9).numpy())


def test_a_storage_that_is_freed_between_calls_is_an_error():
    weight = torch.ones(9)
    captured = capture(lambda x: x * weight)
    captured(torch.ones(9))
    weight.untyped_storage().resize_(0)
    with pytest.raises(RunError, match="storage was freed"):
        captured(torch.ones(9))


@pytest.mark.skipif(sys.platform != "linux", reason="where the cache follows XDG_CACHE_HOME")
def test_a_later_process_loads_machine_code_unless_its_file_is_torn(tmp_path):
    def compile_in_new_process():
        def job():
            saved = []
            jit._save = lambda *arguments, save=jit._save: saved.append(save(*arguments))
            return capture(lambda x: 3 * x)(torch.ones(())).item(), len(saved)

        return Child(job, {"XDG_CACHE_HOME": str(tmp_path)}).result()

    assert [compile_in_new_process() for _ in range(2)] == [(3, 2), (3, 0)]
    torn, _ = tmp_path.glob("*/kernels/*")
    torn.write_bytes(torn.read_bytes()[:-9])
    assert compile_in_new_process() == (3, 1)
