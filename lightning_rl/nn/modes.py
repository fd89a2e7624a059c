"""Switching a module to evaluation mode temporarily."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from lightning_rl.nn.internals import CHILDREN


@contextmanager
def evaluating(root: nn.Module) -> Iterator[None]:
    """Put `root` in evaluation mode for a block, and then restore each submodule's own mode."""
    modules = [root]
    for module in modules:  # `modules()` and `eval()` cost more than a small network's step
        modules += [child for child in vars(module)[CHILDREN].values() if child is not None]
    modes = [(vars(module), module.training) for module in modules]
    was_training = root.training
    overrides_train = any(type(module).train is not nn.Module.train for module in modules)
    if overrides_train:
        root.eval()
    else:
        for attributes, _ in modes:
            attributes["training"] = False
    try:
        yield
    finally:
        if overrides_train:
            root.train(was_training)
        for attributes, mode in modes:
            attributes["training"] = mode
