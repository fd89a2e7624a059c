"""The private parts of torch that more than one file needs."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

foreach_copy_, foreach_lerp_ = torch._foreach_copy_, torch._foreach_lerp_
foreach_add_, foreach_addcdiv_ = torch._foreach_add_, torch._foreach_addcdiv_
foreach_sqrt = torch._foreach_sqrt

CHILDREN = "_modules"
MODULE_PARTS = (CHILDREN, "_parameters", "_buffers")

# The attribute that holds each kind of hook, and the method that adds one.
HOOK_STORES = {
    "modules": {
        "_forward_pre_hooks": "register_forward_pre_hook",
        "_forward_hooks": "register_forward_hook",
        "_backward_pre_hooks": "register_full_backward_pre_hook",
        "_backward_hooks": "register_full_backward_hook",
    },
    "parameters": {
        "_backward_hooks": "register_hook",
        "_post_accumulate_grad_hooks": "register_post_accumulate_grad_hook",
    },
    "optimizers": {
        "_optimizer_step_pre_hooks": "register_step_pre_hook",
        "_optimizer_step_post_hooks": "register_step_post_hook",
    },
}


def share_parts(module: nn.Module, source: nn.Module) -> None:
    """Give `module` the very submodules, parameters and buffers of `source`, now and later."""
    for name in (*MODULE_PARTS, "_non_persistent_buffers_set"):
        vars(module)[name] = vars(source)[name]


@contextlib.contextmanager
def autograd_in_custom_op() -> Iterator[None]:
    """Record gradients inside a custom operation, where torch has turned autograd off."""
    keys, exclude = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    views, gradients = keys.ADInplaceOrView, keys.AutogradFunctionality
    with exclude(views, False), exclude(gradients, False), torch.enable_grad():
        yield


def storage_id(storage: torch.UntypedStorage) -> int:
    """A number that is equal for the Python objects of one storage, for as long as it lives."""
    return storage._cdata


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def note_optimizer_stepped(optimizer: Optimizer) -> None:
    """Without this, a scheduler warns that it was stepped before its optimiser."""
    optimizer._opt_called = True  # type: ignore[attr-defined]


def has_step_hooks(optimizer: Optimizer) -> bool:
    own = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return bool(own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks)
