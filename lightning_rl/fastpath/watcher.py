"""Following the Python code that runs during a recording.

A replay runs none of that code. So a recording stops before any user's code whose class does not
set `capturable = True`, and a replay is valid only while what the code can read is unchanged.
"""

import gc
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from lightning_rl.fastpath import rules
from lightning_rl.fastpath.reads import COMPUTING_LIBRARIES, Reads
from lightning_rl.fastpath.tape import CannotCapture, profile_hook


@contextmanager
def gc_disabled() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Watcher:
    """A profile hook that sees every frame, including overrides, hooks and patched functions."""

    def __init__(self, reads: Reads) -> None:
        self.stopped_by: CannotCapture | None = None  # torch wraps errors from a backward pass
        self.saw_user_code = False
        self._reads = reads
        self._watched: set[FrameType] = set()
        self._opted_in: set[FrameType] = set()
        self._ignored: FrameType | None = None
        handlers = map(signal.getsignal, signal.valid_signals())
        self._signal_handlers = {getattr(handler, "__code__", None) for handler in handlers}

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with gc_disabled(), profile_hook(self._on_event):  # or unrelated finalisers could run
                yield
        finally:  # the frames lead back to this object, and would keep all their tensors alive
            self._watched, self._opted_in = set(), set()

    def _on_event(self, frame: FrameType, event: str, arg: Any) -> None:
        try:
            if self._ignored is not None:
                if event == "return" and frame is self._ignored:
                    self._ignored = None
                    self._reads.follow_imports()
            elif event == "call":
                self._enter(frame, frame.f_globals.get("__name__") or "")
            elif event == "c_call" and rules.uses_generator_state(arg):
                raise CannotCapture(f"it uses a generator's {arg.__name__}")
            elif event == "c_call" and frame in self._watched:
                _stop_for(frame, rules.builtin_call_problem(arg))
                if arg is getattr or arg is hasattr:
                    self._reads.look_up(frame)
        except CannotCapture as reason:
            self.stopped_by = reason
            raise

    def _enter(self, frame: FrameType, module: str) -> None:
        code, caller = frame.f_code, frame.f_back
        if "importlib._bootstrap" in code.co_filename or code in self._signal_handlers:
            self._ignored = frame
        elif rules.is_library(module):
            if caller in self._watched and caller is not None:
                _stop_for(caller, rules.library_call_problem(frame, module, caller))
            owner = rules.first_argument(frame)
            if module == "dataclasses":  # which reads fields by computed names
                self._reads.mention(getattr(owner, "__dataclass_fields__", ()))
            elif module.startswith(COMPUTING_LIBRARIES) or owner in self._reads:
                self._reads.enter(frame, is_library=True)
        elif not module.startswith(f"{rules.PACKAGE}.fastpath"):
            if not rules.is_ours(module):
                if not (caller in self._opted_in or rules.has_opted_in(frame)):
                    _stop_for(frame, "is not marked capturable")
                self._opted_in.add(frame)
                self.saw_user_code = True
            _stop_for(frame, rules.code_problem(code, module))
            self._watched.add(frame)
            self._reads.enter(frame, is_library=False)


def _stop_for(frame: FrameType, reason: str | None) -> None:
    if reason:
        kind = "the hook " if rules.is_hook(frame) else ""
        raise CannotCapture(f"{kind}{frame.f_code.co_qualname} {reason}")
