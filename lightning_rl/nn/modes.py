"""Evaluation mode, for the length of a block."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from lightning_rl.nn.internals import CHILDREN


@contextmanager
def evaluating(root: nn.Module) -> Iterator[None]:
    """Turn off dropout and batch statistics, and then give each module back its own mode."""
    modules = [root]
    for module in modules:  # `modules()` and `eval()` cost more than a small network's step
        modules += [child for child in vars(module)[CHILDREN].values() if child is not None]
    modes = [(vars(module), module.training) for module in modules]
    was_training = root.training
    has_own_switch = any(type(module).train is not nn.Module.train for module in modules)
    if has_own_switch:
        root.eval()
    else:
        for attributes, _ in modes:
            attributes["training"] = False
    try:
        yield
    finally:
        if has_own_switch:
            root.train(was_training)
        for attributes, mode in modes:
            attributes["training"] = mode
