"""Making Lightning habits work on a federation, whose visible model is not one that learns."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pytorch_lightning as pl
from torch.utils.hooks import RemovableHandle

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.hooks import AlgorithmCallback, overrides
from lightning_rl.core.lightning_internals import call_module_hook
from lightning_rl.core.optimization import STEP_HOOKS
from lightning_rl.nn.internals import HOOK_STORES

_CLIENTS_HOOKS = {
    "on_train_batch_start",
    "on_train_batch_end",
    *STEP_HOOKS,
}  # each client calls its own
_RUN_HOOKS = [
    name
    for name in vars(pl.Callback).keys() - _CLIENTS_HOOKS
    if hasattr(pl.LightningModule, name) and name.startswith(("on_", "setup", "teardown"))
]


class GlobalModelHooks(AlgorithmCallback):
    """Calls the Lightning hooks that the learner's class overrides, on the global model."""

    def __init__(self, model: Algorithm) -> None:
        self._model = model
        for name in _RUN_HOOKS:
            if overrides(model, name, pl.LightningModule):
                setattr(self, name, partial(self._call, name))

    def _call(self, name: str, trainer: pl.Trainer, _: object, *args: Any, **kwargs: Any) -> None:
        getattr(type(self), name)(self, trainer, self._model, *args, **kwargs)
        call_module_hook(self._model, name, *args, **kwargs)


class EditMirror:
    """Copies torch hooks, frozen layers and optimiser settings from the global model to clients.

    A callback sees only the global model, so without this its edits would change no training.
    """

    def __init__(self, model: Algorithm, learners: Sequence[Algorithm]) -> None:
        self._model, self._learners = model, learners
        self._copied: set[int] = set()
        self._hooks_made = -1
        self._weights = dict(model.named_parameters())
        self._options = self._read_options()

    def update(self) -> None:
        before, self._options = self._options, self._read_options()
        if before != self._options:
            self._copy_options(before)
        if self._hooks_made != RemovableHandle.next_id:
            self._copy_hooks()

    def _read_options(self) -> tuple[list[bool], list[dict[str, Any]]]:
        trained = [weight.requires_grad for weight in self._weights.values()]
        return trained, [group | {"params": None} for group in _groups(self._model)]

    def _copy_options(self, before: tuple[list[bool], list[dict[str, Any]]]) -> None:
        for learner in self._learners:
            for name, weight in self._weights.items():
                learner.get_parameter(name).requires_grad_(weight.requires_grad)
            for own, old, new in zip(_groups(learner), before[1], self._options[1], strict=True):
                own.update({key: value for key, value in new.items() if value != old.get(key)})

    def _copy_hooks(self) -> None:
        for kind, name, part in _parts(self._model):
            for store, register in HOOK_STORES[kind].items():
                hooks = getattr(part, store) or {}
                for key in sorted(hooks.keys() - self._copied):
                    self._copied.add(key)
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
