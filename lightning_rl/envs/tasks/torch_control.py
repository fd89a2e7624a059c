"""CartPole and Pendulum for thousands of envs on one device."""

import math

import torch
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv
from torch import Tensor

from lightning_rl.envs.tasks.torch_env import TorchEnv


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
