"""Whether a Q-learner values combinations of action dimensions, or each dimension apart."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from gymnasium import spaces

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.errors import SettingError
from lightning_rl.schema import Condition, setting

_FEW, _MOST = 256, 2**20  # combinations


def _choices(space: spaces.Space) -> tuple[int, ...]:
    return ActionCodec.of(space).choices or ()


_NOTHING_TO_JOIN = Condition(
    "without several discrete action dimensions",
    lambda run: len(_choices(run.interface.action_space)) < 2,
)


@dataclass(frozen=True, kw_only=True)
class JointActionSettings:
    joint_actions: bool | Literal["auto"] = setting(
        "auto", unused=_NOTHING_TO_JOIN, resume="weights"
    )
    """Value [each combination](dqn.md#several-action-dimensions) of discrete action dimensions.
    `auto` does so for up to 256 combinations."""

    def joint_options(self, space: spaces.Space) -> dict[str, Any]:
        """Return the options that this gives a `QPolicy` for these actions."""
        choices = _choices(space)
        count = math.prod(choices)
        is_joint = count <= _FEW if self.joint_actions == "auto" else self.joint_actions
        if is_joint and count > _MOST:
            key = "algorithm.joint_actions"
            raise SettingError(key, f"{space} has {count:,} combinations, too many for {key}")
        return {"joint": True} if is_joint and len(choices) > 1 else {}
