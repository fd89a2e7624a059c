"""The base of the bundled tasks that are written in torch."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from lightning_rl.envs.tasks.arguments import whole_number


class TorchEnv(VectorEnv):
    """Many copies of one of Gymnasium's classic tasks, as tensors on `device`.

    A step has static shapes and reads nothing from the device: it draws a new start for every env,
    and keeps those of the envs that ended. `original` supplies constants, spaces and rendering.
    """

    original_class: ClassVar[Any]
    start_range: ClassVar[tuple[float, ...]]  # each number of the state starts within plus or minus

    def __init__(
        self,
        num_envs: int = 1,
        device: str = "cpu",
        max_episode_steps: int = 500,
        render_mode: str | None = None,
    ) -> None:
        self.num_envs, self.device, self.render_mode = num_envs, torch.device(device), render_mode
        self.max_episode_steps = whole_number("max_episode_steps", max_episode_steps, 1)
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
        """The next state, the reward, and whether the episode terminated."""
        raise NotImplementedError

    def observe(self, state: Tensor) -> Tensor:
        return state

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        if seed is not None:
            self._generator.manual_seed(seed)
        self.state = self._starts()
        self._ages = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        return self.observe(self.state), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        final, reward, terminated = self.advance(self.state, actions)
        ages = self._ages + 1
        truncated = ages >= self.max_episode_steps
        done = terminated | truncated
        self.state = torch.where(done[:, None], self._starts(), final)
        self._ages = ages.masked_fill(done, 0)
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
        return {"state": self.state, "ages": self._ages, "random": self._generator.get_state()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.state, self._ages = saved["state"].to(self.device), saved["ages"].to(self.device)
        self._generator.set_state(saved["random"])
