"""CartPole and Pendulum in torch, for thousands of envs on one device."""

import math
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from lightning_rl.schema import PositiveInt
from lightning_rl.schema.convert import convert


class TorchEnv(VectorEnv):
    """Many copies of one of Gymnasium's classic tasks, as tensors on `device`.

    A step has static shapes and reads nothing from the device: it draws a new start for every env,
    and keeps those of the envs that ended. `original` supplies constants, spaces and rendering.
    """

    original_class: ClassVar[Any]
    start_range: ClassVar[tuple[float, ...]]  # each component of the state starts in [-x, x]

    def __init__(
        self,
        num_envs: int = 1,
        device: str = "cpu",
        max_episode_steps: int = 500,
        render_mode: str | None = None,
    ) -> None:
        self.num_envs, self.device, self.render_mode = num_envs, torch.device(device), render_mode
        self.max_episode_steps = convert(
            PositiveInt, max_episode_steps, "env.kwargs.max_episode_steps"
        )
        self.original = original = self.original_class(render_mode=render_mode)
        original.reset(seed=0)  # after which it can draw
        self.metadata = {**original.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space: gym.Space = original.observation_space
        self.single_action_space: gym.Space = original.action_space
        self.observation_space = batch_space(original.observation_space, num_envs)
        self.action_space = batch_space(original.action_space, num_envs)
        self._start_range = torch.tensor(self.start_range, device=self.device)
        self._generator = torch.Generator(self.device)
        self._generator.seed()

    def advance(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next state `[env, size]`, the reward `[env]`, and `terminated` `[env]`."""
        raise NotImplementedError

    def observe(self, state: Tensor) -> Tensor:
        return state

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        if seed is not None:
            self._generator.manual_seed(seed)
        self.state = self._starts()
        self._episode_steps = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        return self.observe(self.state), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        final, reward, terminated = self.advance(self.state, actions)
        ages = self._episode_steps + 1
        truncated = ages >= self.max_episode_steps
        done = terminated | truncated
        self.state = torch.where(done[:, None], self._starts(), final)
        self._episode_steps = ages.masked_fill(done, 0)
        info = {"final_obs": self.observe(final)}
        return self.observe(self.state), reward, terminated, truncated, info

    def _starts(self) -> Tensor:
        draws = self._start_range.new_empty(self.num_envs, len(self._start_range))
        return draws.uniform_(-1, 1, generator=self._generator) * self._start_range

    def render(self) -> tuple[np.ndarray, ...]:
        frames = []
        for state in self.state.cpu().numpy():
            self.original.state = state
            frames.append(self.original.render())
        return tuple(frames)

    def close_extras(self, **kwargs: Any) -> None:
        self.original.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "ages": self._episode_steps,
            "random": self._generator.get_state(),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.state, self._episode_steps = (
            saved["state"].to(self.device),
            saved["ages"].to(self.device),
        )
        self._generator.set_state(saved["random"])


class TorchCartPole(TorchEnv):
    """`CartPole-v1`: the equations of Barto, Sutton and Anderson (1983), by Euler's method."""

    original_class = CartPoleEnv
    start_range = (0.05,) * 4

    def advance(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        cart = self.original
        _, speed, angle, spin = state.unbind(1)
        sin, cos = angle.sin(), angle.cos()
        force = (2 * action - 1) * cart.force_mag
        push = (force + cart.polemass_length * spin.square() * sin) / cart.total_mass
        inertia = cart.length * (4 / 3 - cart.masspole / cart.total_mass * cos.square())
        spin_change = (cart.gravity * sin - cos * push) / inertia
        speed_change = push - cart.polemass_length / cart.total_mass * spin_change * cos
        state = state + cart.tau * torch.stack([speed, speed_change, spin, spin_change], 1)
        is_off_track = state[:, 0].abs() > cart.x_threshold
        has_fallen = state[:, 2].abs() > cart.theta_threshold_radians
        return state, torch.ones_like(angle), is_off_track | has_fallen


class TorchPendulum(TorchEnv):
    """`Pendulum-v1`: a rod on a weak motor, whose angle is zero when it stands upright."""

    original_class = PendulumEnv
    start_range = (math.pi, 1.0)

    def advance(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rod = self.original
        angle, spin = state.unbind(1)
        torque = action[:, 0].clamp(-rod.max_torque, rod.max_torque)
        tilt = (angle + math.pi).remainder(2 * math.pi) - math.pi
        cost = tilt.square() + 0.1 * spin.square() + 0.001 * torque.square()
        spin_change = 1.5 * rod.g / rod.l * angle.sin() + 3 / (rod.m * rod.l**2) * torque
        spin = (spin + rod.dt * spin_change).clamp(-rod.max_speed, rod.max_speed)
        state = torch.stack([tilt + rod.dt * spin, spin], 1)
        return state, -cost, torch.zeros_like(cost, dtype=torch.bool)

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), spin], 1)
