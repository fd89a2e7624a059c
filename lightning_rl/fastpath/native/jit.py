"""Writing functions of vector arithmetic in LLVM's IR, and compiling them for this processor."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from llvmlite import binding, ir
from platformdirs import user_cache_path

WORD = ir.IntType(64)  # a count, a stride or an address
TYPES = {
    torch.float32: ir.FloatType(),
    torch.float64: ir.DoubleType(),
    torch.int64: WORD,
    torch.bool: ir.IntType(8),
}
_FLOAT_BITS = {ir.FloatType(): 32, ir.DoubleType(): 64}
KERNEL = ir.FunctionType(ir.VoidType(), [WORD])  # its argument is the address of an array of words
_FEATURES = binding.get_host_cpu_features()
VECTOR_BYTES = 64 if _FEATURES.get("avx512f") else 32  # LLVM splits a vector that is too wide


def _arithmetic(on_floats: str, on_integers: str, is_reflected: bool = False) -> Any:
    def method(self: "Vector", other: Any) -> "Vector":
        operands = [self.value, self.like(other).value][:: -1 if is_reflected else 1]
        if self.is_float:  # `contract` allows a fused multiply-add
            return self.emit(on_floats, *operands, flags=["contract"])
        return self.emit(on_integers, *operands)

    return method


def _comparison(symbol: str) -> Any:
    on_floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"

    def method(self: "Vector", other: Any) -> "Vector":
        instruction = on_floats if self.is_float else "icmp_signed"
        return self.emit(instruction, symbol, self.value, self.like(other).value)

    return method


class Vector:
    """A few numbers in a function that is being written. Its operators emit instructions."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.element, self.lanes = value.type.element, value.type.count
        self.is_float = not isinstance(self.element, ir.IntType)
        self.bits = _FLOAT_BITS[self.element] if self.is_float else self.element.width

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", True)
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __eq__, __ne__, __lt__ = _comparison("=="), _comparison("!="), _comparison("<")
    __le__, __gt__, __ge__ = _comparison("<="), _comparison(">"), _comparison(">=")

    def emit(self, instruction: str, *operands: Any, **options: Any) -> "Vector":
        return Vector(self.builder, getattr(self.builder, instruction)(*operands, **options))

    def like(self, other: Any) -> "Vector":
        """`other` itself if it is a vector, or else that number in every lane of this type."""
        if isinstance(other, Vector):
            return other
        number = self.element(float(other) if self.is_float else other)
        return Vector(self.builder, self.value.type([number] * self.lanes))

    def to(self, element: ir.Type) -> "Vector":
        """Convert the numbers as torch does."""
        if element == self.element:
            return self
        if element == TYPES[torch.bool] and self.bits > 1:
            return (self != 0).to(element)
        if isinstance(element, ir.IntType):
            instruction = "fptosi" if self.is_float else "zext"
        elif self.is_float:
            instruction = "fpext" if self.bits == 32 else "fptrunc"
        else:
            instruction = "uitofp" if self.bits <= 8 else "sitofp"
        return self.emit(instruction, self.value, ir.VectorType(element, self.lanes))

    def view(self, element: ir.Type) -> "Vector":
        """The same bits as another type of the same size."""
        return self.emit("bitcast", self.value, ir.VectorType(element, self.lanes))

    def take(self, lanes: Sequence[int]) -> "Vector":
        order = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return self.emit("shuffle_vector", self.value, self.value, order)

    def sqrt(self) -> "Vector":
        name, kind = f"llvm.sqrt.v{self.lanes}f{self.bits}", self.value.type
        function = self.builder.module.declare_intrinsic(name, (), ir.FunctionType(kind, [kind]))
        return self.emit("call", function, [self.value])

    def store(self, address: ir.Value) -> None:
        pointer = self.builder.inttoptr(address, self.value.type.as_pointer())
        self.builder.store(self.value, pointer, align=1)


class Function(ir.IRBuilder):
    """A function of the type `KERNEL`. It must call no library, since platforms differ in those."""

    def __init__(self) -> None:
        super().__init__(ir.Function(ir.Module(), KERNEL, "kernel").append_basic_block())

    def word(self, address: ir.Value) -> ir.Value:
        return self.load(self.inttoptr(address, WORD.as_pointer()))

    def arguments(self) -> Iterator[ir.Value]:
        """Load the next word of the array on each `next`."""
        return (self.word(self.add(self.function.args[0], WORD(8 * i))) for i in itertools.count())

    def offset(self, address: ir.Value, index: ir.Value, stride: ir.Value) -> ir.Value:
        return self.add(address, self.mul(index, stride))

    def vector(self, address: ir.Value, dtype: torch.dtype, lanes: int) -> Vector:
        pointer = self.inttoptr(address, ir.VectorType(TYPES[dtype], lanes).as_pointer())
        return Vector(self, self.load(pointer, align=1))

    def loop(self, count: ir.Value, body: Callable[..., Any], *carried: Vector) -> Any:
        """Emit `for i in range(count): carried = body(i, *carried)`, for a positive `count`."""
        before, inside = self.block, self.append_basic_block()
        self.branch(inside)
        self.position_at_end(inside)
        first = [WORD(0), *(x.value for x in carried)]
        index, *others = variables = [self.phi(x.type) for x in first]
        results = body(index, *(Vector(self, x) for x in others)) or []
        following = [self.add(index, WORD(1)), *(x.value for x in results)]
        for variable, start, value in zip(variables, first, following, strict=True):
            variable.add_incoming(start, before)
            variable.add_incoming(value, self.block)
        after = self.append_basic_block()
        self.cbranch(self.icmp_signed("!=", following[0], count), inside, after)
        self.position_at_end(after)
        return results

    def compile(self) -> int:
        """Return the address of the machine code, which lasts as long as the process."""
        self.ret_void()
        return _compile(str(self.module))


@cache
def _compile(text: str) -> int:
    engine, processor = _engine()
    name = hashlib.sha256(f"{binding.llvm_version_info}{processor}{text}".encode()).hexdigest()
    module = binding.parse_assembly(text)
    module.name = module.get_function("kernel").name = name
    engine.add_module(module)
    engine.finalize_object()
    return engine.get_function_address(name)


@cache
def _engine() -> tuple[binding.ExecutionEngine, str]:
    """The compiler, and a description of what it compiles for."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, name = binding.get_process_triple(), binding.get_host_cpu_name()
    target, features = binding.Target.from_triple(triple), _FEATURES.flatten()
    machine = target.create_target_machine(name, features, opt=1, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.finalize_object()
    engine.set_object_cache(_save, _load)
    return engine, f"{triple} {name} {features}"


def _cache_file(module: binding.ModuleRef) -> Path:
    return user_cache_path("lightning_rl", appauthor=False) / "kernels" / module.name


def _save(module: binding.ModuleRef, code: bytes) -> None:
    """Keep machine code for later processes, after a checksum that a torn file would fail."""
    with suppress(OSError):
        _cache_file(module).parent.mkdir(parents=True, exist_ok=True)
        _cache_file(module).write_bytes(hashlib.sha256(code).digest() + code)


def _load(module: binding.ModuleRef) -> bytes | None:
    with suppress(OSError):
        saved = _cache_file(module).read_bytes()
        if saved[:32] == hashlib.sha256(saved[32:]).digest():
            return saved[32:]
    return None
