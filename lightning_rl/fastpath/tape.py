"""The operations that a function ran, and the memory that they ran on."""

import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_rl.errors import RunError
from lightning_rl.nn.internals import storage_id

aten = torch.ops.aten
FREED = "a tensor is still in use, but its storage was freed or shrunk; replace the tensor instead"
F = TypeVar("F", bound=Callable[..., None])
# A loop over time steps is recorded in full, and a tape keeps every result. So a long one is slow
# to record, and can need far more memory than the eager code.
_MOST_OPERATIONS = 20_000
_LONG_TAPE, _MOST_BYTES_IF_LONG = 2_000, 2**30


class CannotCapture(BaseException):
    """A replay would be wrong. As a `BaseException`, it passes `except Exception` in user code."""

    def __init__(self, reason: str, is_expected: bool = False) -> None:
        """With `is_expected`, the cause is in stock code, and the user has nothing to change."""
        super().__init__(reason)
        self.is_expected = is_expected


@dataclass(frozen=True, slots=True)
class Ref:
    """A tensor, as a place in one of a tape's storages."""

    storage: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    def on(self, storage: torch.UntypedStorage) -> Tensor:
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        return tensor.set_(storage, self.offset, self.shape, self.stride)


@dataclass(slots=True)
class Op:
    """An ATen operation or a `live` call, with a `Ref` in place of each tensor."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reads: list[Ref]
    writes: list[Ref] = field(default_factory=list)  # arguments that it changes in place
    result: Any = None
    makes: list[Ref] = field(default_factory=list)  # results in new storage
    generator: torch.Generator | None = None
    is_live: bool = False
    can_wait: bool = False
    steps_optimizer: bool = False

    @property
    def is_view(self) -> bool:
        return not (self.writes or self.makes or self.is_live)


def replace(kind: type, change: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with each `kind` in its lists, tuples and dicts changed."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([replace(kind, change, item) for item in value])
    if type(value) is dict:
        return {key: replace(kind, change, item) for key, item in value.items()}
    return value


def checked_storage(tensor: Tensor) -> torch.UntypedStorage:
    """The tensor's storage. Using one that is too small would crash the process, even in torch."""
    storage, axes = tensor.untyped_storage(), zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in axes)
    if tensor.numel() and last * tensor.itemsize >= storage.nbytes():
        raise RunError(FREED)
    return storage


def refs_in(value: Any) -> list[Ref]:
    found: list[Ref] = []
    replace(Ref, found.append, value)
    return found


class _Thread(threading.local):
    tape: "Tape | None" = None


_thread = _Thread()


def is_recording() -> bool:
    return _thread.tape is not None


def live(function: F, can_wait: bool = False, steps_optimizer: bool = False) -> F:
    """Wrap a function so that it is skipped while recording and runs as Python in every replay.

    Args:
        function: It must return nothing, and may modify its tensor arguments in place.
        can_wait: Promises that it only reads its tensors, and accepts a number in place of a scalar
            tensor. It may then be called later, which avoids splitting a CUDA graph.
        steps_optimizer: Promises that it takes an optimiser and a gradient for each weight, and
            only assigns those and calls `step`. A back end may then take the step itself.

    Returns:
        A function with the same arguments.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> None:
        if _thread.tape is None:
            function(*args, **kwargs)
        else:
            _thread.tape.add_call(function, args, kwargs, can_wait, steps_optimizer)

    return cast(F, call)


class Tape(TorchDispatchMode):
    """Records forward and backward passes alike, as they run on real tensors.

    Storage that no recorded operation made is `outside`: arguments, weights and buffers.
    """

    def __init__(self) -> None:
        super().__init__()
        self.ops: list[Op] = []
        self.storages: list[torch.UntypedStorage] = []
        self.outside: dict[int, torch.UntypedStorage] = {}  # each with a copy of it as it was
        self.parameters: dict[int, Tensor] = {}
        self._numbers: dict[int, int] = {}
        self._bytes_made = 0
        self._generators: list[tuple[torch.Generator, Tensor]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        _thread.tape = self
        try:
            with self, _Conversions(), torch.autograd.set_multithreading_enabled(False):
                yield
        finally:
            _thread.tape = None

    def undo(self) -> None:
        """Put everything outside, and every generator, back as it was before the recording."""
        for number, saved in self.outside.items():
            self.storages[number].copy_(saved)
        for generator, state in reversed(self._generators):
            generator.set_state(state)

    def ref(self, tensor: Tensor, is_new: bool = False) -> Ref:
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            raise CannotCapture("a sparse tensor, or a subclass of Tensor, is in use")
        storage = checked_storage(tensor)
        number = self._numbers.setdefault(storage_id(storage), len(self.storages))
        if number == len(self.storages):
            self.storages.append(storage)
            if not is_new:
                self.outside[number] = storage.clone()
        if isinstance(tensor, torch.nn.Parameter):
            self.parameters[id(tensor)] = tensor
        offset = int(tensor.storage_offset())
        return Ref(number, tensor.dtype, tuple(tensor.shape), tensor.stride(), offset)

    def tensor(self, ref: Ref) -> Tensor:
        return ref.on(self.storages[ref.storage])

    def add_call(
        self, function: Any, args: Any, kwargs: Any, can_wait: bool, steps_optimizer: bool
    ) -> None:
        with profile_hook(None), torch.utils._python_dispatch._disable_current_modes():
            args, kwargs = replace(Tensor, self.ref, (args, kwargs))
        reads = refs_in((args, kwargs))
        writes = [] if can_wait else reads
        op = Op(function, args, kwargs, reads, writes, is_live=True)
        op.can_wait, op.steps_optimizer = can_wait, steps_optimizer
        self.ops.append(op)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with profile_hook(None):
            return self._record(func, args, kwargs or {})

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is aten.lift_fresh.default:  # a literal, which every replay must copy afresh
            func = aten.clone.default
        written, depends_on_values, is_random = _op_properties(func)
        if depends_on_values and not _is_plain_indexing(func, args):
            raise CannotCapture(f"{_caller()} depends on the values in a tensor")
        op = Op(func, replace(Tensor, self.ref, args), replace(Tensor, self.ref, kwargs), [])
        op.reads = refs_in((op.args, op.kwargs))
        op.writes = refs_in([op.args[i] if i < len(args) else op.kwargs[x] for i, x in written])
        if is_random:
            op.generator = _generator(args, kwargs)
            self._generators.append((op.generator, op.generator.get_state()))
        known = len(self.storages)
        result = func(*args, **kwargs)
        op.result = replace(Tensor, functools.partial(self.ref, is_new=True), result)
        op.makes = [ref for ref in refs_in(op.result) if ref.storage >= known]
        self.ops.append(op)
        self._bytes_made += sum(self.storages[ref.storage].nbytes() for ref in op.makes)
        is_large = len(self.ops) > _LONG_TAPE and self._bytes_made > _MOST_BYTES_IF_LONG
        if is_large or len(self.ops) > _MOST_OPERATIONS:
            raise CannotCapture("it has too many operations to record", is_expected=True)
        return result


class _Conversions(TorchFunctionMode):
    """Stops at `torch.tensor([a, b])` of tensors, which reads them without an ATen operation."""

    _CONSTRUCTORS = ("tensor", "as_tensor", "asarray", "new_tensor", "__getitem__", "__setitem__")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        listed: list[Tensor] = []
        if name in self._CONSTRUCTORS:
            given = [*args, *(kwargs or {}).values()]
            if name.endswith("item__") and type(args[1]) is tuple:  # one index for each axis
                given = list(args[1])
            replace(Tensor, listed.append, [x for x in given if type(x) in (list, tuple)])
        if listed or name in ("__float__", "__index__"):
            raise CannotCapture(f"{_caller()} depends on the values in a tensor")
        return func(*args, **(kwargs or {}))


def _caller() -> str:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    machinery = (__name__, "torch._", "torch.utils", "torch.overrides")
    outside = (x for x in frames if not x.f_globals.get("__name__", "").startswith(machinery))
    return next(outside).f_code.co_qualname


@contextmanager
def profile_hook(hook: Callable[..., None] | None) -> Iterator[None]:
    """Put `hook` in place of Python's profile hook for a while."""
    previous: Any = sys.getprofile()
    sys.setprofile(hook)
    try:
        yield
    finally:
        sys.setprofile(previous if callable(previous) else None)
        if hasattr(previous, "enable"):  # cProfile's
            previous.enable()


@functools.cache
def _op_properties(func: Any) -> tuple[list[tuple[int, str]], bool, bool]:
    """Return the arguments that an op writes, and whether it is data-dependent or random."""
    tags = set(func.tags)
    arguments = [] if torch.Tag.inplace_view in tags else func._schema.arguments
    return (
        [(i, x.name) for i, x in enumerate(arguments) if x.alias_info and x.alias_info.is_write],
        bool(tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}),
        torch.Tag.nondeterministic_seeded in tags,
    )


def _is_plain_indexing(func: Any, args: Any) -> bool:
    return func is aten.index.Tensor and all(x is None or x.dtype != torch.bool for x in args[1])


def _generator(args: Any, kwargs: dict[str, Any]) -> torch.Generator:
    """The generator that a random operation draws from."""
    values = [*args, *kwargs.values()]
    given = [x for x in values if isinstance(x, torch.Generator)]
    if given:
        return given[0]
    devices = [x.device for x in values if isinstance(x, Tensor)]
    device = kwargs.get("device") or next(iter(devices), torch.device("cpu"))
    if device.type != "cuda":
        return torch.default_generator
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.default_generators[index]
