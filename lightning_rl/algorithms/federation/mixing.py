"""Mixing `Federation` or `ClientLearner` in below a user's class, whose overrides stay on top."""

from functools import cache
from typing import Any, ClassVar


class Mixed:
    user_class: ClassVar[type]
    role: ClassVar[type]

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The class has no name to be imported by."""
        return _new, (self.user_class, self.role), self.__getstate__()


@cache
def mixed(user_class: type, role: type) -> type:
    bases = (role,) if issubclass(role, user_class) else (user_class, role)
    return type(user_class.__name__, bases, {"user_class": user_class, "role": role})


def _new(user_class: type, role: type) -> Any:
    return object.__new__(mixed(user_class, role))
