"""Taking the tensors out of nested arguments, and putting them back.

This runs on every call, where torch's own pytrees would cost more than a small network.
"""

import dataclasses
from collections.abc import Iterator
from functools import cache
from typing import Any

from torch import Tensor

Outline = tuple[Any, ...]  # the nesting, each tensor's shape and type, and every other value
_NONE = None, None


def flatten(tree: Any, tensors: list[Tensor]) -> Outline:
    """The outline of `tree`, whose tensors are appended to `tensors`."""
    cls: Any = type(tree)
    kind = _kind(cls)
    if kind is Tensor:
        tensors.append(tree)
        return Tensor, tree.shape, tree.dtype, tree.requires_grad
    if kind is None:
        return None, tree
    fields = tree if kind is not object else vars(tree)
    names, items = (None, tree) if kind is list else (tuple(fields), fields.values())
    return cls, names, *[_NONE if x is None else flatten(x, tensors) for x in items]


@cache
def _kind(cls: type) -> type | None:
    if issubclass(cls, tuple):
        return list
    known = (kind for kind in (Tensor, list, dict) if issubclass(cls, kind))
    return next(known, object if dataclasses.is_dataclass(cls) else None)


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
