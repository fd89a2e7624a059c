"""The state that differs between ranks, such as random streams, envs and replay buffers."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast

import torch

from lightning_rl.core.ranks import Ranks, gather_on_first
from lightning_rl.core.streams import GlobalStreams, Stream
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError

logger = logging.getLogger(__name__)


_is_mid_rollout = ContextVar("is in mid-rollout", default=False)


@contextmanager
def without_episodes() -> Iterator[None]:
    """Save no episodes in progress in this block: a failure has left them half stepped."""
    token = _is_mid_rollout.set(True)
    try:
        yield
    finally:
        _is_mid_rollout.reset(token)


class Stateful(Protocol):
    """Its state is CPU tensors and plain Python data, which `weights_only=True` can load."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, saved: dict[str, Any], /) -> Any: ...


S = TypeVar("S", bound=Stateful)


class LocalState:
    """The parts that differ between ranks, by name. Lightning saves only rank 0's module.

    `saved` is what `gather` returned before the run was stopped. It is restored exactly on the same
    number and kind of devices. Otherwise every part starts afresh, on streams not used before,
    except those with a `load_from_ranks(states, ranks)` that can take their share of the old ones.
    """

    def __init__(
        self, seed: int, ranks: Ranks, env_steps: int, saved: dict[str, Any] | None
    ) -> None:
        self.ranks = ranks
        self._after_restore: list[Callable[[], None]] = []
        self._device = torch.device(ranks.device)
        self._unclaimed: dict[str, Any] = {}  # saved generators that nothing has asked for yet
        self._parts: dict[str, Stateful] = {}
        self._saved: list[dict[str, Any]] = saved["ranks"] if saved else []
        before = saved and f"{len(saved['ranks'])} x {saved['device']}"
        now = f"{ranks.size} x {self._device.type}"
        self._is_exact = before == now
        if saved and not self._is_exact:
            logger.warning(
                "the devices have changed from %s to %s; going on from fresh episodes", before, now
            )
        if saved and saved["lacks_episodes"]:
            logger.warning("the run had stopped in mid-rollout; going on from fresh episodes")
        self._failures: int = saved["failures"] if saved else 0
        self.seed = derive_seed(seed, "resumed", env_steps) if env_steps else seed
        if self._failures:  # otherwise an episode that failed after a resume would be played again
            self.seed = derive_seed(self.seed, "failures", self._failures)
        GlobalStreams.seed(derive_seed(self.seed, "globals", ranks.index))

    def keep(self, name: str, part: S) -> S:
        """Save `part` with every checkpoint, and restore it when a run is resumed.

        Args:
            name: Its key in the checkpoint.
            part: Anything with a `state_dict` and a `load_state_dict`.

        Returns:
            `part`.
        """
        if name in self._parts:
            raise InputError(f"local.keep already has a part called '{name}'; choose another name")
        self._parts[name] = part
        return part

    def generator(self, purpose: str, same_on_all_ranks: bool = False) -> torch.Generator:
        """Return the random generator for `purpose`, on the training device.

        It is saved with every checkpoint, and goes on from there when the run is resumed.

        Args:
            purpose: Its name. The seed derives from this and from the run's seed.
            same_on_all_ranks: Whether every rank gets the same numbers.
        """
        rank = "all" if same_on_all_ranks else self.ranks.index
        name = f"stream/{purpose}"
        if name not in self._parts:
            stream = self.keep(name, Stream(derive_seed(self.seed, purpose, rank), self._device))
            if name in self._unclaimed:  # it is first asked for in mid-run
                stream.load_state_dict(self._unclaimed.pop(name))
        return cast(Stream, self._parts[name]).generator

    def saved(self, name: str) -> dict[str, Any] | None:
        """A saved state of the part `name`, for a choice that must be made before it is built.

        It is None in a new run, and empty if the checkpoint lacks that part.
        """
        states = (parts[name] for parts in self._saved if name in parts)
        return next(states, {}) if self._saved else None

    def after_restore(self, function: Callable[[], None]) -> None:
        """Call `function` once all parts have their saved state, or at that point of a new run."""
        self._after_restore.append(function)

    def restore(self) -> None:
        """Load every part that has been kept. Called once, when all have been."""
        self.keep("globals", GlobalStreams())  # last, as replaying episodes may draw from them
        for name, part in self._parts.items():
            states = [parts[name] for parts in self._saved if name in parts]
            if self._is_exact and name in self._saved[self.ranks.index]:
                part.load_state_dict(self._saved[self.ranks.index][name])
            elif states and hasattr(part, "load_from_ranks"):
                part.load_from_ranks(states, self.ranks)
        saved = self._saved[self.ranks.index] if self._is_exact else {}
        self._unclaimed = {x: saved[x] for x in saved.keys() - self._parts.keys() if "stream/" in x}
        self._saved = []
        while self._after_restore:
            self._after_restore.pop(0)()

    def gather(self) -> dict[str, Any]:
        """Collect all ranks' states on rank 0, which writes the checkpoint."""
        has_failed = _is_mid_rollout.get()
        own = {
            name: part.state_dict()
            for name, part in self._parts.items()
            if not (has_failed and hasattr(part, "take_episodes"))
        }
        return {
            "device": self._device.type,
            "ranks": gather_on_first(self.ranks, self._unclaimed | own),
            "lacks_episodes": has_failed,
            "failures": self._failures + has_failed,
        }
