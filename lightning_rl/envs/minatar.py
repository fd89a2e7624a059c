"""MinAtar's miniature Atari games (Young and Tian, 2019)."""

from typing import Any

import gymnasium as gym

from lightning_rl.errors import require_extra

NAMESPACE, ENTRY_POINT = "MinAtar/", "minatar.gym:BaseEnv"


def register_minatar(name: str) -> None:
    """Importing the package registers nothing."""
    require_extra("minatar", "minatar", name)
    from minatar.gym import register_envs

    if not any(known.startswith(NAMESPACE) for known in gym.registry):
        register_envs()


class FreshStickyAction(gym.Wrapper):
    """Keeps an episode's last action from sticking into the next, which no seed could repeat."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(**options)
