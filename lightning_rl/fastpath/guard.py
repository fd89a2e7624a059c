"""What recorded code read from Python, and whether that is still so."""

import operator
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

Namespace = dict[str, Any]
_requires_grad = operator.attrgetter("requires_grad")


class Guard:
    """Watches entries of namespaces, attributes of classes, and where weights and buffers are.

    It runs on every call, so each kind is read by one `map`.
    """

    def __init__(
        self,
        entries: list[tuple[Namespace, str]],
        attributes: list[tuple[type, str]],
        instances: list[Namespace],
        tensors: list[Tensor],
        optimizers: list[Optimizer],
    ) -> None:
        self._entries = [x for x, _ in entries], [name for _, name in entries]
        self._attributes = [x for x, _ in attributes], [name for _, name in attributes]
        self._instances, self._tensors, self._optimizers = instances, tensors, optimizers
        self._then = [snapshot(value) for value in self._now()]

    def _now(self) -> list[Any]:
        return [
            *map(dict.get, *self._entries),
            *map(getattr, *self._attributes),
            sum(map(len, self._instances)),  # a new attribute may hide one of the class's
            RemovableHandle.next_id,  # counts every hook ever put on a module or a tensor
            [*map(Tensor.data_ptr, self._tensors), *map(_requires_grad, self._tensors)],
            [len(group["params"]) for x in self._optimizers for group in x.param_groups],
        ]

    def holds(self) -> bool:
        return is_same(self._now(), self._then)

    def what_changed(self) -> str:
        others = "attributes", "hooks", "parameters", "param_groups"
        names = [*self._entries[1], *self._attributes[1], *others]
        values = zip(names, self._now(), self._then, strict=True)
        return next((name for name, now, then in values if not is_same(now, then)), "its state")


def snapshot(value: Any) -> Any:
    kind = next((kind for kind in (dict, list, set) if isinstance(value, kind)), None)
    return kind(value) if kind else value


def is_same(now: Any, then: Any) -> bool:
    try:
        return [now] == [then]  # by identity first, which is all that tensors and arrays pass
    except (RuntimeError, ValueError):
        return False
