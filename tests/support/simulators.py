"""Stand-ins for Isaac Lab, ManiSkill and EnvPool, with the habits that those are known for."""

import os
import warnings
from collections import namedtuple
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

LENGTH = 5  # of every episode


def builds():
    """The rank, device and size of each simulator that any process has built in this folder."""
    lines = Path("builds").read_text().splitlines() if Path("builds").exists() else []
    return [(int(rank), device, int(size)) for rank, device, size in map(str.split, lines)]


class Points:
    """The physics: points on a line, which earn the action that pushes them, up to 0.5 a step."""

    def __init__(self, num_envs, device):
        self.num_envs, self.device = num_envs, torch.empty(0, device=device).device
        with Path("builds").open("a") as file:
            print(os.environ.get("LOCAL_RANK", 0), self.device, num_envs, file=file)
        self.generator = torch.Generator(self.device)
        self.position = torch.zeros(num_envs, 2, device=self.device)
        self.age = torch.zeros(num_envs, dtype=torch.int64, device=self.device)

    def restart(self, rows):
        starts = torch.rand(self.num_envs, 2, generator=self.generator, device=self.device)
        self.position.copy_(torch.where(rows[:, None], starts, self.position))
        self.age.masked_fill_(rows, 0)

    def restart_all(self, seed):
        if seed is not None:
            self.generator.manual_seed(seed)
        self.restart(self.age >= 0)

    def push(self, action):
        assert action.device == self.device
        self.position += 0.1 * action
        self.age += 1
        return action[:, 0].clamp(max=0.5), self.age < 0, self.age >= LENGTH

    def picture(self):
        return (50 * self.age).to(torch.uint8)[:, None, None, None].expand(-1, 16, 16, 3)


class IsaacLab(gym.Env):
    """As `ManagerBasedRLEnv`: one to a process, with unbounded actions and a lasting `extras`."""

    is_vector_env = True
    metadata: ClassVar = {"render_modes": [None, "human", "rgb_array"]}
    single_action_space = spaces.Box(-np.inf, np.inf, (1,))
    single_observation_space = spaces.Dict(policy=spaces.Box(-np.inf, np.inf, (2,)))
    max_episode_length = LENGTH
    is_running = False

    def __init__(self, num_envs, device, render_mode):
        if IsaacLab.is_running:
            raise RuntimeError("a simulation context already exists")
        IsaacLab.is_running = True
        self.sim, self.render_mode, self.extras = Points(num_envs, device), render_mode, {}
        self.num_envs, self.device = num_envs, device

    def reset(self, seed=None, options=None):
        self.sim.restart_all(seed)
        self.extras["log"] = {"Episode_Reward/alive": torch.zeros((), device=self.device)}
        return {"policy": self.sim.position}, self.extras

    def step(self, action):
        reward, terminated, truncated = self.sim.push(action)
        if truncated.any():  # each entry is one number, for all the envs that have just ended
            alive = self.sim.age[truncated].float().mean()
            self.extras["log"] = {"Episode_Reward/alive": alive, "Curriculum/level": 2}
            self.sim.restart(truncated)
        return {"policy": self.sim.position}, reward, terminated, truncated, self.extras

    def render(self):
        return self.sim.picture()[0].cpu().numpy() if self.render_mode == "rgb_array" else None

    def close(self):
        IsaacLab.is_running = False


def isaac_lab(num_envs, device, render_mode=None):
    return gym.wrappers.OrderEnforcing(IsaacLab(num_envs, device, render_mode))


class ManiSkill(VectorEnv):
    """As `ManiSkillVectorEnv` with `record_metrics`. On a CPU it simulates one env at most."""

    auto_reset = True
    single_action_space = spaces.Box(-1, 1, (1,))
    single_observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, num_envs, device, render_mode=None):
        if torch.device(device).type == "cpu" and num_envs > 1:
            raise RuntimeError("the CPU back end cannot have several environments")
        self.sim, self.num_envs, self.render_mode = Points(num_envs, device), num_envs, render_mode

    def reset(self, *, seed=None, options=None):
        self.sim.restart_all(seed)
        return self.sim.position, {"elapsed_steps": self.sim.age}

    def step(self, actions):
        reward, terminated, truncated = self.sim.push(actions)
        age = self.sim.age.clone()
        info = {"elapsed_steps": age, "episode": {"episode_len": age, "success_once": age > 2}}
        if truncated.any():
            final = {"final_observation": self.sim.position.clone(), "final_info": info}
            self.sim.restart(truncated)
            flags = dict.fromkeys(
                ("_final_observation", "_final_info", "_elapsed_steps"), truncated
            )
            info = {"elapsed_steps": self.sim.age} | final | flags
        return self.sim.position, reward, terminated, truncated, info

    def render(self):
        if self.render_mode is None:
            raise RuntimeError("render_mode is not set")
        return self.sim.picture()


def maniskill_on_its_own_gpu(num_envs):
    return ManiSkill(num_envs, "cuda")


class PoolSpec:
    Config = namedtuple("Config", ["num_envs", "seed", "env_seed"])

    def __init__(self, config):
        self.config = config


class Pool(VectorEnv):
    """As EnvPool's: its seeds are fixed when it is made. Each step is a whole episode."""

    __module__ = "envpool.python.api"
    metadata: ClassVar = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_action_space = spaces.Discrete(2)
    single_observation_space = spaces.Box(0, 1, (1,), np.float64)

    def __init__(self, spec):
        self.spec, self.num_envs = spec, spec.config.num_envs
        self.random = np.random.default_rng(spec.config.env_seed or spec.config.seed)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            warnings.warn("reset(seed=...) is ignored", stacklevel=2)
        return self.random.random((self.num_envs, 1)), {}

    def step(self, actions):
        observation, ended = self.reset()[0], np.ones(self.num_envs, bool)
        return observation, observation[:, 0], ended, ~ended, {}


def envpool(num_envs):
    return Pool(PoolSpec(PoolSpec.Config(num_envs, 42, [])))
