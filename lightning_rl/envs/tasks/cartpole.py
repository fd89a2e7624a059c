"""Gymnasium's CartPole, with a time step of one's choosing."""

from gymnasium.envs.classic_control import CartPoleEnv

from lightning_rl.envs.tasks.arguments import real_number


class TimedCartPole(CartPoleEnv):
    """`CartPole-v1`, whose physics advance by `dt` seconds a step."""

    def __init__(self, dt: float = 0.02, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        self.tau = real_number("dt", dt, above=0, most=1)
        self.metadata = {**self.metadata, "render_fps": round(1 / self.tau)}
