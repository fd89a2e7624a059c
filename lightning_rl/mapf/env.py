"""The grid world as a PettingZoo parallel environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from lightning_rl.errors import InputError
from lightning_rl.mapf import render
from lightning_rl.mapf.grid import count_actions, to_points
from lightning_rl.mapf.instance import Instance, checked_instance
from lightning_rl.mapf.lifelong import checked_lifelong
from lightning_rl.mapf.spaces import agent_names, agent_observation_space
from lightning_rl.mapf.task import MAX_STEPS, GridTask
from lightning_rl.mapf.world import World
from lightning_rl.schema import PositiveInt, parse
from lightning_rl.schema.convert import convert

ByAgent = dict[str, Any]


class GridEnv(ParallelEnv):
    """Multi-agent path finding on a grid. All agents stay until all are on their goals at once.

    Args:
        max_steps: The step at which an episode is truncated. Lifelong episodes always reach it.
        render_mode: `"rgb_array"` or None.
        **task: The keys of `env.kwargs`, such as `agents`, `size` and `lifelong`; see `GridTask`.
    """

    metadata = {  # noqa: RUF012 (PettingZoo declares it as an instance variable)
        "name": "lightning_rl_grid_v0",
        "render_modes": ["rgb_array"],
        "render_fps": render.FRAMES_PER_SECOND,
    }

    def __init__(
        self, *, max_steps: int = MAX_STEPS, render_mode: str | None = None, **task: Any
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}")
        self.render_mode = render_mode
        self._task = parse(GridTask, task)
        self._max_steps = convert(PositiveInt, max_steps, "max_steps")
        self._rng = np.random.default_rng()
        self.possible_agents = agent_names(self._task.agents)
        self.agents: list[str] = []
        actions = count_actions(self._task.diagonal)
        self.action_spaces = {name: spaces.Discrete(actions) for name in self.possible_agents}
        self.observation_spaces = dict.fromkeys(
            self.possible_agents, agent_observation_space(self._task.sight, actions)
        )

    def observation_space(self, agent: str) -> spaces.Space:
        """Return the space of what `agent` observes."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        """Return the space of the moves of `agent`."""
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Start an episode.

        Args:
            seed: Reseeds the sampling of instances.
            options: `{"instance": (grid, starts, goals)}` plays your own instance. In a lifelong
                env its goals are `[N, K, 2]`.

        Returns:
            The observations and empty infos, by agent.
        """
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        given = (options or {}).get("instance")
        instance = (
            self._task.draw(self._rng, self._max_steps) if given is None else self._checked(*given)
        )
        if len(instance.starts) != self._task.agents:
            raise InputError(
                f"the instance has {len(instance.starts)} agents, and the env {self._task.agents}"
            )
        self.instance = instance
        self._world = World.of([instance], self._task.diagonal)
        self.agents = list(self.possible_agents)
        return self._observe(), {name: {} for name in self.agents}

    def _checked(self, grid: Any, starts: Any, goals: Any) -> Instance:
        """Where only some episodes are lifelong, the shape of the goals decides."""
        share = self._task.lifelong
        is_lifelong = share == 1 or (share > 0 and np.array(goals[:1], object).ndim == 3)
        return (checked_lifelong if is_lifelong else checked_instance)(grid, starts, goals)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        """Move all agents at once.

        Args:
            actions: Every agent's action, by name.

        Returns:
            Observations, rewards, terminations, truncations and infos, by agent. An info holds the
            number of agents that this one `blocked`, and at the last step the episode's `metrics`.
        """
        names, chosen = self.agents, [actions.get(name) for name in self.agents]
        if not names:
            raise InputError("no episode is running; call reset()")
        for name, action in zip(names, chosen, strict=True):
            if action not in self.action_spaces[name]:
                raise InputError(f"{name}'s action, {action}, is not in {self.action_spaces[name]}")
        world, task = self._world, self._task
        rewards, blocked = world.step(np.array([chosen]), task.finish_bonus, task.sight.radius)
        terminated = bool(world.solved[0])
        truncated = not terminated and bool(world.steps[0] >= self._max_steps)
        final = {"metrics": world.metrics(0)} if terminated or truncated else {}
        infos = [{"blocked": count, **final} for count in blocked[0].tolist()]
        if final:
            self.agents = []
        return (
            self._observe(),
            dict(zip(names, rewards[0].tolist(), strict=True)),
            dict.fromkeys(names, terminated),
            dict.fromkeys(names, truncated),
            dict(zip(names, infos, strict=True)),
        )

    def render(self) -> np.ndarray | None:
        """Return a picture `[height, width, 3]` of the world, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        world = self._world
        now = self.instance._replace(goals=to_points(world.goals[0], world.width))
        return np.asarray(next(render.frames(now, world.points)).convert("RGB"))

    def _observe(self) -> ByAgent:
        seen = self._world.observe(self._task.sight)
        keys = self.observation_spaces[self.possible_agents[0]].keys()
        parts = dict(zip(keys, seen._replace(valid=seen.valid.astype(np.int8)), strict=True))
        return {
            name: {key: part[0, agent] for key, part in parts.items()}
            for agent, name in enumerate(self.possible_agents)
        }
