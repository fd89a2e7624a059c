"""Landing a drone that moves only up and down, after Van den Berghe's spiking A2C experiments."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import gymnasium as gym
import numpy as np

from lightning_rl.errors import SettingError
from lightning_rl.schema import Range
from lightning_rl.schema.convert import convert
from lightning_rl.schema.ranges import PositiveFraction

TOUCHDOWN, CEILING = 0.1, 2.2  # m
SOFT_SPEED = 0.1  # m/s
_LEAST_THRUST, _MOST_THRUST = -15.0, 12.0  # m/s^2 beyond hovering
_PRIZE = 100.0
_FRAME = (240, 160)


class DroneLanding(gym.Env):
    """Come down from rest at `start_height`, a number or a range, and touch down below 0.1 m/s.

    Action `k` in 0..9 commands an acceleration of `3 (k - 5)`; with `continuous`, the action is
    that acceleration. The motors lag: they give 0.7 of this command and 0.3 of the one before.
    The observation is height and velocity, or height alone, which takes memory. With
    `observe_velocity="critic"`, only the critic of an asymmetric actor-critic gets the velocity.
    `log_scale` shows both on a scale that is finest near touchdown and near rest.

    A step costs `(|height| + |velocity|) dt`. A soft landing ends the episode with +100; a hard
    one, or rising above 2.2 m, with -100. Learners then tend to hover, having met only hard
    landings. With `graded_landings` those give `50 (1 - |velocity|)` instead, and -100 at worst.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 100}  # noqa: RUF012

    def __init__(
        self,
        dt: float = 0.01,
        continuous: bool = False,
        observe_velocity: bool | Literal["critic"] = True,
        start_height: float | Sequence[float] = 2.0,
        graded_landings: bool = False,
        render_mode: str | None = None,
        log_scale: bool = False,
    ) -> None:
        self.dt = convert(PositiveFraction, dt, "env.kwargs.dt")
        self.continuous = convert(bool, continuous, "env.kwargs.continuous")
        self._observe_velocity = convert(
            bool | Literal["critic"], observe_velocity, "env.kwargs.observe_velocity"
        )
        self._log_scale = convert(bool, log_scale, "env.kwargs.log_scale")
        self._start_heights = _height_range(start_height)
        self._graded_landings = convert(bool, graded_landings, "env.kwargs.graded_landings")
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": round(1 / self.dt)}
        # Generous enough for the step that overshoots the ground or the ceiling.
        height, both = gym.spaces.Box(-40, 40, (1,)), gym.spaces.Box(-40, 40, (2,))
        self.observation_space = both if self._observe_velocity else height
        if self._observe_velocity == "critic":
            self.observation_space = gym.spaces.Dict(policy=height, critic=both)
        self.action_space = (
            gym.spaces.Box(_LEAST_THRUST, _MOST_THRUST, (1,))
            if continuous
            else gym.spaces.Discrete(10)
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.height = float(self.np_random.uniform(*self._start_heights))
        self.velocity = self._command = 0.0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        command = float(action[0]) if self.continuous else 3.0 * (int(action) - 5)
        command = min(max(command, _LEAST_THRUST), _MOST_THRUST)
        self.velocity += (0.7 * command + 0.3 * self._command) * self.dt
        self.height += self.velocity * self.dt
        self._command = command
        landed = self.height < TOUCHDOWN
        softly = landed and abs(self.velocity) < SOFT_SPEED
        ended = landed or self.height > CEILING
        # Without the factor dt, a slow landing would cost more than flying out at once.
        reward = -(abs(self.height) + abs(self.velocity)) * self.dt
        if softly:
            reward += _PRIZE
        elif landed and self._graded_landings:
            reward += max(-_PRIZE, _PRIZE / 2 * (1 - abs(self.velocity)))
        elif ended:
            reward -= _PRIZE
        # On every step, since a time limit may make any step the last.
        info = {"episode_metrics": {"soft_landing": softly}}
        return self._observe(), reward, ended, False, info

    def _observe(self) -> Any:
        height, velocity = self.height, self.velocity
        if self._log_scale:  # the height is then within about 3 of zero
            height = math.asinh((height - TOUCHDOWN) / 0.01) - 3
            velocity = math.asinh(velocity / SOFT_SPEED)
        both = np.array((height, velocity), np.float32)
        if self._observe_velocity == "critic":
            return {"policy": both[:1].copy(), "critic": both}
        return both if self._observe_velocity else both[:1]

    def render(self) -> Any:
        """The drone is green while it is slow enough to land, and red otherwise."""
        if self.render_mode is None:
            return None
        frame = np.full((*_FRAME, 3), (226, 238, 250), np.uint8)
        ground, ceiling, middle = _row(TOUCHDOWN), _row(CEILING), _FRAME[1] // 2
        frame[ground:] = (120, 110, 95)
        frame[ceiling, ::4] = (90, 90, 90)
        row = _row(min(max(self.height, TOUCHDOWN), CEILING))
        colour = (30, 140, 70) if abs(self.velocity) < SOFT_SPEED else (200, 60, 50)
        frame[row - 9 : row, middle - 9 : middle + 9] = colour
        frame[row - 9 : row - 6, middle - 26 : middle + 26] = colour
        for rotor in (middle - 24, middle + 24):
            frame[row - 13 : row - 11, rotor - 12 : rotor + 12] = (40, 40, 40)
        return frame


def _row(height: float) -> int:
    return round(_FRAME[0] - 10 - 95 * height)


def _height_range(given: float | Sequence[float]) -> tuple[float, float]:
    ends = given if isinstance(given, list | tuple) else (given, given)
    key = "env.kwargs.start_height"
    heights = [convert(Annotated[float, Range(gt=TOUCHDOWN, le=CEILING)], x, key) for x in ends]
    if len(heights) != 2 or heights[0] > heights[1]:
        raise SettingError(key, f"{key} must be one height or [lowest, highest], not {given!r}")
    return heights[0], heights[1]
