"""What a callback may do to the envs that are being trained on."""

from collections.abc import Sequence
from typing import Any

from lightning_rl.data.collector import Collector
from lightning_rl.errors import InputError


class TrainingEnvs:
    """This rank's training envs, in its own process or in workers, under Gymnasium's names."""

    def __init__(self, collectors: Sequence[Collector], copies: Sequence[Any] = ()) -> None:
        """`copies` take no steps, but must have the same attributes."""
        if not collectors:
            raise InputError(
                "there are no training envs yet; the first hook that has them is "
                "on_train_epoch_start, which is called once"
            )
        self._envs = [collector.envs for collector in collectors]
        self._copies = copies

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """What each env's method returns."""
        return [result for envs in self._envs for result in envs.call(name, args, kwargs)]

    def get_attr(self, name: str) -> list[Any]:
        return self.call(name)

    def set_attr(self, name: str, value: Any) -> None:
        """Give each env's attribute this value now, even in the middle of an episode."""
        for envs in (*self._envs, *self._copies):
            envs.set_attr(name, value)
