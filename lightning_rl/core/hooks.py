"""Users' overrides: finding them, and keeping what the loop needs from the hooks they replace."""

import functools
from collections.abc import Callable
from typing import Any

_OURS = (__name__.partition(".")[0], "pytorch_lightning", "lightning_fabric")

# These keep the step budget, the run's state and its evaluations.
ESSENTIAL_HOOKS = (
    *("configure_callbacks", "setup", "teardown", "on_fit_start", "validation_step"),
    *("on_train_start", "on_train_batch_start", "on_train_batch_end", "on_train_end"),
    *("on_save_checkpoint", "on_load_checkpoint"),
)
ALIASES = {"descend": "gradient_step", "judge": "action_values"}  # released name: usual name


def is_ours(definition: Any) -> bool:
    return (getattr(definition, "__module__", None) or "").partition(".")[0] in _OURS


def overrides(owner: Any, name: str, base: type) -> bool:
    """Whether `owner` has a `name` other than that of `base` or of this package."""
    method = getattr(owner, name)
    method = getattr(method, "__func__", method)
    is_package = (getattr(method, "__module__", None) or "").startswith(f"{_OURS[0]}.")
    return method is not getattr(base, name) and not is_package


def protect_hooks(cls: type) -> None:
    """Have each essential hook of ours run after an override in `cls` that did not call it."""
    for name in ESSENTIAL_HOOKS:
        hook = getattr(cls, name)
        if not hasattr(hook, "is_protected"):
            wrapper: Any = _noting(hook, name) if is_ours(hook) else _followed_by_ours(hook, name)
            wrapper.is_protected = True
            setattr(cls, name, wrapper)


def _noting(hook: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(hook)
    def ours(self: Any, *args: Any, **kwargs: Any) -> Any:
        self._hooks_reached.add(name)
        return hook(self, *args, **kwargs)

    return ours


def _followed_by_ours(override: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(override)
    def theirs(self: Any, *args: Any, **kwargs: Any) -> Any:
        self._hooks_reached.discard(name)
        result = override(self, *args, **kwargs)
        if name not in self._hooks_reached:
            hooks = (vars(cls).get(name) for cls in type(self).__mro__)
            next(hook for hook in hooks if hook and is_ours(hook))(self, *args, **kwargs)
        return result

    return theirs


def link_aliases(cls: type) -> None:
    """Make an override of a method under either of its names an override of both."""
    for names in ALIASES.items():
        methods = {getattr(cls, name, None) for name in names}
        if len(methods) > 1 and None not in methods:
            nearest = next(vars(x)[name] for x in cls.__mro__ for name in names if name in vars(x))
            for name in names:
                setattr(cls, name, nearest)
