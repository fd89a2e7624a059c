"""Gymnasium's CartPole, with a time step of one's choosing."""

from gymnasium.envs.classic_control import CartPoleEnv

from lightning_rl.schema.convert import convert
from lightning_rl.schema.ranges import PositiveFraction


class TimedCartPole(CartPoleEnv):
    """`CartPole-v1`, whose physics advance by `dt` seconds a step."""

    def __init__(self, dt: float = 0.02, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        self.tau = convert(PositiveFraction, dt, "env.kwargs.dt")
        self.metadata = {**self.metadata, "render_fps": round(1 / self.tau)}
