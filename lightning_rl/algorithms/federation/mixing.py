"""Putting a role under the class that a user asked for, so that their overrides stay on top."""

from functools import cache
from typing import Any, ClassVar


class Mixed:
    asked_for: ClassVar[type]
    role: ClassVar[type]

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The class has no name to be imported by."""
        return _new, (self.asked_for, self.role), self.__getstate__()


@cache
def mixed(asked_for: type, role: type) -> type:
    bases = (role,) if issubclass(role, asked_for) else (asked_for, role)
    return type(asked_for.__name__, bases, {"asked_for": asked_for, "role": role})


def _new(asked_for: type, role: type) -> Any:
    return object.__new__(mixed(asked_for, role))
