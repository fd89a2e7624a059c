"""When an env fails, getting every rank to stop at one point, where the run can still be saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lightning_rl.errors import RunError

if TYPE_CHECKING:
    from lightning_rl.core.loop import EnvStepModule

_FAILED = -(2**48)  # a count that no sum of the other ranks' steps makes up for


class OtherRankFailed(RunError):
    """That rank raises the cause itself."""


class EnvGuard:
    """Stepping envs changes no weight, so after a failure there the last update is still whole."""

    def __init__(self) -> None:
        self.is_in_env = True  # as envs are built, and replay their episodes, before training
        self.failed_in: str | None = None  # "collection" or "evaluation", on all ranks alike

    @contextmanager
    def stepping(self, module: "EnvStepModule", phase: str) -> Iterator[None]:
        """Around the stepping of envs. The next exchange between the ranks must be `total`."""
        try:
            try:
                self.is_in_env = True
                yield
            finally:
                self.is_in_env = False
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if env := getattr(module, "env", None):
                where = f"{phase} on {env.name}, with seed {module.seed}"
                error.add_note(f"This was in {where}, after {module.env_steps:,} steps.")
            module.ranks.total(_FAILED)
            self.failed_in = phase
            raise

    def total(self, module: "EnvStepModule", phase: str, count: int) -> int:
        """The sum of `count` over the ranks, unless one has failed in `stepping`."""
        total = module.ranks.total(count)
        if total < 0:
            self.failed_in = phase
            raise OtherRankFailed(f"another rank's {phase} failed, and that rank reports why")
        return total

    @contextmanager
    def evaluating(self, module: "EnvStepModule") -> Iterator[None]:
        with self.stepping(module, "evaluation"):
            yield
        self.total(module, "evaluation", 0)
