"""Taking the tensors out of nested arguments, and putting them back.

This runs on every call, where torch's own pytrees would cost more than a small network.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from torch import Tensor

Outline = tuple[Any, ...]  # the nesting, each tensor's shape and type, and every other value


def flatten(tree: Any, tensors: list[Tensor]) -> Outline:
    """The outline of `tree`, whose tensors are appended to `tensors`."""
    if isinstance(tree, Tensor):
        tensors.append(tree)
        return Tensor, tree.shape, tree.dtype, tree.requires_grad
    if tree is None:
        return None, None
    if isinstance(tree, (tuple, list)):
        return type(tree), None, *[flatten(item, tensors) for item in tree]
    if isinstance(tree, dict):
        fields = tree
    elif dataclasses.is_dataclass(tree):
        fields = vars(tree)
    else:
        return None, tree
    return type(tree), tuple(fields), *[flatten(item, tensors) for item in fields.values()]


def unflatten(outline: Outline, tensors: Iterator[Tensor]) -> Any:
    kind, detail = outline[:2]
    if kind is Tensor:
        return next(tensors)
    if kind is None:
        return detail
    items = [unflatten(child, tensors) for child in outline[2:]]
    if detail is None:
        return kind(items) if kind is tuple or kind is list else kind(*items)
    fields = dict(zip(detail, items, strict=True))
    return fields if kind is dict else kind(**fields)
