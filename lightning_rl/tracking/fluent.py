"""MLflow's fluent interface, such as `mlflow.log_metric`, which works on a thread's active run.

Its public calls would wait for the store, and end the run. So this file, and no other, sets its
private state. MLflow is not imported until the user's code does so.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Lazy:
    """Stands for the result of `make`, which is called when it is first used."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._get = functools.cache(make)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._get(), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance`
        return type(self._get())


def active_run_id() -> str | None:
    """Return the id of the run that the user has begun with `mlflow.start_run`, if any."""
    mlflow = sys.modules.get("mlflow")
    run = mlflow.active_run() if mlflow else None
    return run.info.run_id if run else None


@contextmanager
def activated(uri: str, find_run_id: Callable[[], str]) -> Iterator[None]:
    """Make a run the active one within the block, and `uri` the tracking URI."""
    with ExitStack() as undo:

        def activate() -> None:
            import mlflow
            from mlflow.tracking._tracking_service import utils
            from mlflow.tracking.fluent import _active_run_stack

            runs = _active_run_stack.get()
            undo.callback(runs.__delitem__, slice(len(runs), None))
            runs.append(Lazy(lambda: mlflow.MlflowClient(uri).get_run(find_run_id())))
            undo.callback(setattr, utils, "_tracking_uri", utils._tracking_uri)
            utils._tracking_uri = uri  # type: ignore[assignment]

        if "mlflow" in sys.modules:
            activate()
        else:
            finder: Any = _AfterImport("mlflow", activate)
            sys.meta_path.insert(0, finder)
            undo.callback(sys.meta_path.remove, finder)
        yield


class _AfterImport:
    """An entry of `sys.meta_path` that calls a function when a module has been imported."""

    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self._name, self._then = name, then
        self._is_searching = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        spec: Any = importlib.util.find_spec(name)
        self._is_searching = False
        execute = spec.loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            execute(module)
            self._then()

        spec.loader.exec_module = execute_and_call
        return spec
