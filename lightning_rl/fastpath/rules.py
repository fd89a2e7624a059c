"""Which Python code a replay may skip. Each rule returns the reason that it may not, or None."""

import dis
import gc
import inspect
import io
import sys
from collections import deque
from functools import cache
from types import CodeType, FrameType
from typing import Any

from torch.optim import Optimizer

PACKAGE = __name__.partition(".")[0]
_LIGHTNING = {"pytorch_lightning", "lightning_fabric"}
_LIBRARIES = {"torch", "typing_extensions", *_LIGHTNING, *sys.stdlib_module_names}
_FIXED_IN_LIGHTNING = {"device", "dtype", "global_rank", "local_rank", "log_dict"}
_EFFECTFUL = {"logging", "pdb", "random", "secrets"}
_UNRECORDED_NAMES = {"breakpoint", "np", "numpy", "open", "print", "random", "time", "tolist"}
_MUTATORS = {"add", "append", "appendleft", "clear", "extend", "insert", "pop", "popleft", "remove"}


def is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES or module.startswith("namedtuple_")


def library_call_problem(frame: FrameType, module: str, caller: FrameType) -> str | None:
    """Check a call from this package's or a user's code into a library."""
    name, top = frame.f_code.co_name, module.partition(".")[0]
    if top in _EFFECTFUL:
        return f"uses {top}"
    if top in _LIGHTNING and name not in _FIXED_IN_LIGHTNING:
        return f"uses Lightning's {name}"
    if name == "__array__":
        return "hands a tensor to NumPy"
    is_gradient_step = caller.f_globals["__name__"] == f"{PACKAGE}.core.optimization"
    steps = module.startswith("torch.optim") or isinstance(first_argument(frame), Optimizer)
    if (steps or name in ("backward", "zero_grad")) and not is_gradient_step:
        return "takes a gradient step by hand; gradient_step can be captured"
    return None


@cache
def code_problem(code: CodeType) -> str | None:
    """Check bytecode for side effects, and sources of values, that a tape does not record."""
    names = _UNRECORDED_NAMES.intersection(code.co_names)
    if names:
        return f"uses {min(names)}"
    previous = ""
    for instruction in dis.get_instructions(code):  # `a.b += c` and `a[b] += c` store after a swap
        if instruction.opname in ("STORE_ATTR", "STORE_SUBSCR") and previous == "SWAP":
            return f"changes `{instruction.argval or 'an item'}` in Python"
        previous = instruction.opname
    return None


def builtin_call_problem(function: Any) -> str | None:
    """Check a call of a C function. It may modify only containers made during the recording.

    Those are still in generation 0, as the garbage collector is disabled.
    """
    owner = getattr(function, "__self__", None)
    if isinstance(owner, io.IOBase):
        return "uses a file"
    changes = isinstance(owner, list | deque | set) and function.__name__ in _MUTATORS
    if changes and not any(owner is young for young in gc.get_objects(0)):
        return f"changes a {type(owner).__name__} in Python"
    return None


def has_opted_in(frame: FrameType) -> bool:
    """Whether `capturable` is set by the method's class, or by a subclass that `self` has."""
    is_marked = False
    for cls in type(first_argument(frame)).__mro__:
        is_marked = vars(cls).get("capturable", is_marked)
        if any(_code_of(member) is frame.f_code for member in vars(cls).values()):
            return bool(is_marked)
    return False


def _code_of(member: Any) -> CodeType | None:
    function = member.fget if isinstance(member, property) else member
    return inspect.unwrap(function).__code__ if inspect.isfunction(function) else None


def first_argument(frame: FrameType) -> Any:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
