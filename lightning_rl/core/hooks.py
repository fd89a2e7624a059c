"""Lightning's hooks: finding users' overrides, and attaching an algorithm's own callbacks."""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Checkpoint

_PACKAGE = __name__.partition(".")[0]


def overrides(owner: object, name: str, base: type) -> bool:
    """Whether `owner` has a method `name` that is neither `base`'s nor this package's."""
    method = getattr(owner, name)
    method = getattr(method, "__func__", method)
    is_ours = (getattr(method, "__module__", None) or "").startswith(f"{_PACKAGE}.")
    return method is not getattr(base, name) and not is_ours


def callbacks_of(trainer: Any) -> list[pl.Callback]:
    """`trainer.callbacks`, which Lightning's type annotations leave out."""
    return trainer.callbacks


class AlgorithmCallback(pl.Callback):
    """A callback that an algorithm adds to its Trainer for one call of `fit` or `validate`.

    It runs after the user's callbacks, and before those that write checkpoints.
    """

    def attach(self, trainer: Any) -> None:
        """Join the trainer's callbacks, in place of any other of the same class."""
        others = [x for x in trainer.callbacks if type(x) is not type(self)]
        trainer.callbacks = sorted([*others, self], key=lambda x: isinstance(x, Checkpoint))

    def detach(self, trainer: Any) -> None:
        """Leave the trainer as it was before `attach`."""
        trainer.callbacks = [x for x in trainer.callbacks if x is not self]

    def teardown(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        self.detach(trainer)

    def on_exception(self, trainer: pl.Trainer, *_: object) -> None:
        self.detach(trainer)
