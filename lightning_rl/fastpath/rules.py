"""Which Python code a replay may skip. Each rule returns the reason that it may not, or None."""

import dis
import inspect
import itertools
import re
import sys
from functools import cache
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch.optim import Optimizer

PACKAGE = __name__.partition(".")[0]

_GRADIENT_STEP, _MODES = f"{PACKAGE}.core.optimization", f"{PACKAGE}.nn.modes"
_LIGHTNING = {"pytorch_lightning", "lightning_fabric"}
_LIBRARIES = {"torch", "typing_extensions", *_LIGHTNING, *sys.stdlib_module_names}
_FIXED_IN_LIGHTNING = {"device", "dtype", "global_rank", "local_rank", "log_dict"}
# The standard modules whose functions neither read nor change the world outside their arguments.
_PURE_MODULES = {
    *("abc", "bisect", "builtins", "cmath", "collections", "contextlib", "dataclasses", "enum"),
    *("fractions", "functools", "heapq", "itertools", "math", "numbers", "operator", "re"),
    *("statistics", "string", "types", "typing", "warnings", "weakref"),
}
_UNRECORDED_NAMES = {"np", "numpy", "random", "time", "tolist", "__dict__", "__getattribute__"}
_UNRECORDED_BUILTINS = {"breakpoint", "input", "open", "print", "eval", "exec", "__import__"}
_COMPUTED_NAMES = {"attrgetter", "methodcaller", "delattr", "setattr", "globals", "vars"}
# The arguments of a `getattr` whose name is a constant or a local variable.
_PLAIN_LOOKUP = re.compile(
    r"(\w*LOAD_FAST\w*_LOAD_FAST\w* |LOAD_\w+ (LOAD_ATTR )*LOAD_(CONST|DEREF|FAST\w*) )"
    r"(LOAD_(CONST|SMALL_INT|FAST\w*) )?(PRE)?CALL "
)


@cache
def is_library(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    return top in _LIBRARIES or top.startswith("namedtuple_")


def is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == PACKAGE


@cache
def _is_impure(module: str) -> bool:
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names and top.lstrip("_").split("_")[0] not in _PURE_MODULES


def library_call_problem(frame: FrameType, module: str, caller: FrameType) -> str | None:
    """Check a call from this package's or a user's code into a library."""
    name, top = frame.f_code.co_name, module.partition(".")[0]
    if _is_impure(module):
        return f"uses {top}"
    if top in _LIGHTNING and name not in _FIXED_IN_LIGHTNING:
        return f"uses Lightning's {name}"
    if name == "__array__":
        return "hands a tensor to NumPy"
    is_gradient_step = caller.f_globals["__name__"] == _GRADIENT_STEP
    steps = module.startswith("torch.optim") or isinstance(first_argument(frame), Optimizer)
    if (steps or name in ("backward", "zero_grad")) and not is_gradient_step:
        return "takes a gradient step by hand; gradient_step can be captured"
    return None


@cache
def code_problem(code: CodeType, module: str) -> str | None:
    """Check bytecode for side effects, and sources of values, that neither tape nor guard sees."""
    instructions = list(dis.get_instructions(code))
    names = _UNRECORDED_NAMES.union({"attrgetter", "methodcaller"}).intersection(code.co_names)
    builtins = _UNRECORDED_BUILTINS | (set() if module == _MODES else _COMPUTED_NAMES)
    names |= builtins & {x.argval for x in instructions if x.opname == "LOAD_GLOBAL"}
    if names:
        return f"uses {min(names)}"
    for index, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        if operation == "LOAD_GLOBAL" and name in ("getattr", "hasattr"):
            arguments = "".join(f"{x.opname} " for x in instructions[index + 1 :])
            if not _PLAIN_LOOKUP.match(arguments):
                return f"uses {name} with a computed name"
        elif operation == "IMPORT_NAME" and instructions[index - 2].argval:
            return "has a relative import inside it"
        elif operation == "STORE_ATTR" and name == "data":
            return "replaces a tensor's `data`; `copy_` can be captured"
        elif name == "grad" and operation.endswith("_ATTR"):
            is_function = instructions[index - 1].argval in ("autograd", "func")
            if not is_function and module != _GRADIENT_STEP:
                return "uses a tensor's `grad`"
    return None


def builtin_call_problem(function: Any) -> str | None:
    """Check a call of a C function. The guard sees what it does to a container."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, ModuleType):
        module = owner.__name__
    else:
        module = (owner if isinstance(owner, type) else type(owner)).__module__
    is_foreign = isinstance(owner, ModuleType) and not is_library(module)
    return f"uses {module.lstrip('_')}" if is_foreign or _is_impure(module) else None


def uses_generator_state(function: Any) -> bool:
    """Whether a C function seeds, saves or restores a generator, which a tape does not record."""
    return isinstance(getattr(function, "__self__", None), torch.Generator)


@cache
def names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """The attributes that `code` may look up: on any object, and on its `self` alone."""
    names: set[str] = set()
    own = {code.co_name}
    instructions = list(dis.get_instructions(code))
    rebinds_self = any(x.opname == "STORE_FAST" and x.argval == "self" for x in instructions)
    is_method = code.co_varnames[: code.co_argcount][:1] == ("self",) and not rebinds_self
    for previous, instruction in itertools.pairwise(instructions):
        if instruction.opcode in dis.hasname and instruction.opname != "LOAD_GLOBAL":
            is_own = previous.opname.startswith("LOAD_FAST") and previous.argval == "self"
            is_own = is_own and is_method and not instruction.is_jump_target
            (own if is_own else names).add(instruction.argval)
    constants = list(code.co_consts)
    for constant in constants:
        if isinstance(constant, str):
            names.add(constant)
        elif isinstance(constant, tuple | frozenset):
            constants += constant
        elif isinstance(constant, CodeType):
            names.update(*names_in(constant))
    return names, own


@cache
def globals_in(code: CodeType) -> set[str]:
    return {
        x.argval
        for x in dis.get_instructions(code)
        if x.opname.endswith(("_GLOBAL", "_GLOBALS", "LOAD_NAME"))
    }


@cache
def imports_in(code: CodeType) -> list[str]:
    """The modules that `code` imports as it runs, libraries aside."""
    names = [x.argval for x in dis.get_instructions(code) if x.opname == "IMPORT_NAME"]
    return [x for name in names for x in (name, name.partition(".")[0]) if not is_library(x)]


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
    if not inspect.isfunction(function):
        return None
    return getattr(inspect.unwrap(function), "__code__", None)


def is_hook(frame: FrameType) -> bool:
    """Whether torch called the frame as a hook of a module or a tensor."""
    caller = frame.f_back
    if caller is None or not is_library(caller.f_globals.get("__name__")):
        return False
    is_backward = caller.f_code.co_name == "_engine_run_backward"
    return (is_backward or "hook" in caller.f_locals) and frame.f_code.co_name != "forward"


def first_argument(frame: FrameType) -> Any:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
