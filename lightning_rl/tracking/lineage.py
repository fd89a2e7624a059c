"""Which run a checkpoint belongs to, and whether it comes after another.

Steps alone cannot say: two resumes of one checkpoint pass through the same steps with different
weights. So a checkpoint has a history, which gives the step that each attempt behind it reached.
"""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from lightning_rl.data.section import peek_section

LAST, BEST = "last.ckpt", "best.ckpt"

History = dict[str, int]  # the last step of each attempt, which is a start or resume of the run


@dataclass(frozen=True, kw_only=True)
class RunIdentity:
    """The `run` field of a checkpoint."""

    key: str  # names the run before, or without, an MLflow id
    run_id: str | None = None
    root: str  # the key of the run that all its forks descend from
    parent: dict[str, Any] | None = None  # of a fork: `key`, `run_id`, and `env_steps` at the fork
    history: History = field(default_factory=dict)

    @classmethod
    def read(cls, run: Mapping[str, Any] | None) -> Self:
        """Keep the valid fields of `run`, which go into paths and queries. A missing key is new."""
        run = run or {}
        key = _if_matches(run.get("key"), "[0-9a-f]{32}") or uuid.uuid4().hex
        parent, history = run.get("parent"), run.get("history")
        return cls(
            key=key,
            run_id=_if_matches(run.get("run_id"), r"[\w-]{1,256}"),
            root=_if_matches(run.get("root"), "[0-9a-f]{32}") or key,
            parent=parent if isinstance(parent, dict) else None,
            history=history if isinstance(history, dict) else {},
        )

    @classmethod
    def of(cls, section: Mapping[str, Any]) -> Self:
        """The identity in a checkpoint's section. One that holds only a policy has none."""
        return cls.read(section.get("run"))

    @classmethod
    def in_file(cls, path: Path) -> Self | None:
        """Read the identity of a checkpoint file; None if it is missing or unreadable."""
        section = peek_section(path) if path.is_file() else None
        return None if section is None else cls.of(section)

    @property
    def env_steps(self) -> int:
        return max(self.history.values(), default=0)

    @property
    def position(self) -> History:
        """The last entry of the history, which identifies this checkpoint."""
        return dict(list(self.history.items())[-1:])

    def has_reached(self, position: History) -> bool:
        """Whether this checkpoint is at `position`, or was trained on from there."""
        return all(self.history.get(attempt, -1) >= steps for attempt, steps in position.items())

    def fork(self) -> Self:
        """Return the identity of a new run that continues from this checkpoint."""
        parent = {"key": self.key, "run_id": self.run_id, "env_steps": self.env_steps}
        return type(self)(key=uuid.uuid4().hex, root=self.root, parent=parent, history=self.history)


def _if_matches(value: Any, pattern: str) -> str | None:
    return value if isinstance(value, str) and re.fullmatch(pattern, value) else None
