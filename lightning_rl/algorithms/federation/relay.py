"""Passing on to the clients what a user does to the global model."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.utils.hooks import RemovableHandle

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.nn.internals import HOOK_STORES


class Relay:
    """Copies hooks, frozen layers and optimiser settings from the global model to each client."""

    def __init__(self, host: Algorithm, learners: Sequence[Algorithm]) -> None:
        self._host, self._learners = host, learners
        self._passed_on: set[int] = set()
        self._hooks_made = -1
        self._weights = dict(host.named_parameters())
        self._controls = self._read_controls()

    def update(self) -> None:
        before, self._controls = self._controls, self._read_controls()
        if before != self._controls:
            self._pass_on_controls(before)
        if self._hooks_made != RemovableHandle.next_id:
            self._pass_on_hooks()

    def _read_controls(self) -> tuple[list[bool], list[dict[str, Any]]]:
        trained = [weight.requires_grad for weight in self._weights.values()]
        return trained, [group | {"params": None} for group in _groups(self._host)]

    def _pass_on_controls(self, before: tuple[list[bool], list[dict[str, Any]]]) -> None:
        for learner in self._learners:
            for name, weight in self._weights.items():
                learner.get_parameter(name).requires_grad_(weight.requires_grad)
            for own, old, new in zip(_groups(learner), before[1], self._controls[1], strict=True):
                own.update({key: value for key, value in new.items() if value != old.get(key)})

    def _pass_on_hooks(self) -> None:
        for kind, name, part in _parts(self._host):
            for store, register in HOOK_STORES[kind].items():
                hooks = getattr(part, store) or {}
                for key in sorted(hooks.keys() - self._passed_on):
                    self._passed_on.add(key)
                    takes_kwargs = key in getattr(part, f"{store}_with_kwargs", ())
                    options = {"with_kwargs": True} if takes_kwargs else {}
                    for client_part in self._client_parts(kind, name):
                        # One that `build` or `configure_optimizers` made is there already.
                        own = getattr(client_part, store) or {}
                        if _code(hooks[key]) not in map(_code, own.values()):
                            getattr(client_part, register)(_while_registered(hooks, key), **options)
        self._hooks_made = RemovableHandle.next_id

    def _client_parts(self, kind: str, name: Any) -> list[Any]:
        parts = (each for learner in self._learners for each in _parts(learner))
        return [part for *place, part in parts if place == [kind, name]]


def _parts(algorithm: Algorithm) -> Iterator[tuple[str, Any, Any]]:
    yield from (("modules", name, x) for name, x in algorithm.named_modules())
    yield from (("parameters", name, x) for name, x in algorithm.named_parameters())
    yield from (("optimizers", i, x) for i, x in enumerate(algorithm.optimization.optimizers))


def _groups(algorithm: Algorithm) -> list[dict[str, Any]]:
    return [group for x in algorithm.optimization.optimizers for group in x.param_groups]


def _code(hook: Any) -> Any:
    return getattr(getattr(hook, "func", hook), "__code__", type(hook))


def _while_registered(hooks: dict[int, Any], key: int) -> Callable[..., Any]:
    return lambda *arguments: hooks[key](*arguments) if key in hooks else None
