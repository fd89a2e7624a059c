"""VMAS, a batched multi-agent simulator in torch, as a vector env."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from lightning_rl.envs.adapters.conventions import as_gymnasium_space
from lightning_rl.envs.team import Team


def is_vmas(env: Any) -> bool:
    """Recognise a VMAS env by an attribute, since importing the class needs VMAS."""
    return hasattr(env, "vmas_random_state")


class VmasTeam(VectorEnv):
    """One policy sees all the agents' observations, moves them all, and gets their mean reward."""

    def __init__(self, env: Any, render_mode: str | None) -> None:
        env.dict_spaces, env.terminated_truncated = False, True
        self._env = env
        self._random_state = list(env.vmas_random_state)
        self.num_envs, self.render_mode = env.num_envs, render_mode
        self.max_episode_steps = env.max_steps
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        observations = env.observation_space.spaces
        observations = observations.values() if isinstance(observations, dict) else observations
        self.single_observation_space = spaces.Tuple(map(as_gymnasium_space, observations))
        action_spaces = [env.get_agent_action_space(agent) for agent in env.agents]
        self._sizes = [env.get_agent_action_size(agent) for agent in env.agents]
        if env.continuous_actions:
            low, high = np.concatenate([[space.low, space.high] for space in action_spaces], axis=1)
            self.single_action_space = spaces.Box(low, high)
        else:
            counts = [
                space.nvec if hasattr(space, "nvec") else [space.n] for space in action_spaces
            ]
            self.single_action_space = spaces.MultiDiscrete(np.concatenate(counts))

    @contextmanager
    def _own_random_state(self) -> Iterator[None]:
        """VMAS envs all share one random state, so evaluation would otherwise change training."""
        shared = self._env.vmas_random_state
        shared[:] = self._random_state
        yield
        self._random_state = list(shared)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        ended = (options or {}).get("reset_mask")
        with self._own_random_state():
            if ended is None or ended.all():
                return self._env.reset(seed), {}
            *others, last = ended.nonzero().flatten().tolist()
            for index in others:
                self._env.reset_at(index, return_observations=False)
            return self._env.reset_at(last), {}

    def step(self, actions: Tensor) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated = self._step(
            list(actions.split(self._sizes, 1))
        )
        return observations, torch.stack(rewards).mean(0), terminated, truncated, {}

    def _step(self, actions: list[Tensor]) -> Any:
        with self._own_random_state():
            return self._env.step(actions)[:4]

    def render(self) -> Any:
        return [self._env.render(mode="rgb_array")]


class VmasAgents(VmasTeam):
    """Each agent has its own observation, action and reward, laid out as `envs/team.py` says."""

    def __init__(self, env: Any, render_mode: str | None) -> None:
        super().__init__(env, render_mode)
        self._names = [agent.name for agent in env.agents]
        observation_spaces: Any = self.single_observation_space
        action_spaces = (
            as_gymnasium_space(env.get_agent_action_space(agent)) for agent in env.agents
        )
        self._team = Team(
            *(dict(zip(self._names, x, strict=True)) for x in (observation_spaces, action_spaces))
        )
        self.single_observation_space = self._team.observation_space
        self.single_action_space = self._team.action_space
        self._order = [self._names.index(name) for name in self._team.agents]
        self._ages = torch.zeros(self.num_envs, len(self._names), device=env.device)
        self._returns = torch.zeros_like(self._ages)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observations, info = super().reset(seed=seed, options=options)
        ended = (options or {}).get("reset_mask", slice(None))
        self._ages[ended] = self._returns[ended] = 0
        return self._observe(observations, torch.zeros_like(self._ages), 0, 0), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        by_agent = [actions[name].reshape(self.num_envs, -1) for name in self._names]
        observations, rewards, terminated, truncated = self._step(by_agent)
        reward = torch.stack([rewards[index] for index in self._order], 1).float()
        self._ages += 1
        self._returns += reward
        observation = self._observe(observations, reward, terminated[:, None], truncated[:, None])
        info = {"episode_metrics": self._team.group_returns(self._returns)}
        return observation, reward.mean(1), terminated, truncated, info

    def _observe(self, observations: list[Any], reward: Tensor, *endings: Any) -> dict[str, Any]:
        status = [self._ages, reward, *(torch.zeros_like(reward) + x for x in endings)]
        return {
            "agents": dict(zip(self._names, observations, strict=True)),
            "status": torch.stack(status, 1),
        }
