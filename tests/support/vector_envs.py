"""The tasks of tests.support.envs as vector envs, under each convention that users meet."""

from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from lightning_utilities import apply_to_collection

from tests.support import envs

MODES = {
    "next": AutoresetMode.NEXT_STEP,
    "same": AutoresetMode.SAME_STEP,
    "disabled": AutoresetMode.DISABLED,
}
KINDS = [f"{library}-{mode}" for library in ("numpy", "torch") for mode in MODES]
KINDS += ["isaac", "maniskill"]


def vectorized(num_envs, kind, task, device="cpu", limit=None, objectives=0, **kwargs):
    """`task` is a Gymnasium id, or the name of a class in tests.support.envs."""

    def make():
        env = getattr(envs, task, partial(gym.make, task))(**kwargs)
        env = gym.wrappers.TimeLimit(env, limit) if limit else env
        return envs.Objectives(env, objectives) if objectives else env

    library, _, mode = kind.partition("-")
    inner = SyncVectorEnv([make] * num_envs, autoreset_mode=MODES[mode or "same"])
    if objectives:
        inner.reward_space = inner.envs[0].reward_space
        inner._rewards = np.zeros((num_envs, objectives))
    if library == "numpy":
        return inner
    return {"torch": TorchVector, "isaac": IsaacLike, "maniskill": ManiSkillLike}[library](
        inner, device
    )


def on(case, kind, task, actions=None, **kwargs):
    """`case`'s config for a short run on `task`, stepped in the way that `kind` names."""
    if kind in ("in_process", "subprocess"):
        limit = kwargs.pop("limit", None)
        config = case.on(task, actions, **kwargs)
        config["env"] |= {"vectorization": kind, "workers": 1, "max_episode_steps": limit}
        return config
    config = case.on(task, actions, **kwargs)
    name = task if isinstance(task, str) else task.__name__
    config["env"]["kwargs"] |= {"kind": kind, "task": name, "objectives": case.objectives}
    config["env"] |= {"id": f"{__name__}:vectorized", "wrappers": []}
    return config


class InTensors:
    """Gives what `inner` does as tensors, in buffers that it reuses as simulators do."""

    final_key = "final_obs"

    def __init__(self, inner, device):
        self.inner, self.device, self.num_envs = inner, device, inner.num_envs
        self.single_observation_space = inner.single_observation_space
        self.single_action_space = inner.single_action_space
        self.reward_space = getattr(inner, "reward_space", None)
        self.buffers = {}

    def tensors(self, value, *path):
        if isinstance(value, dict):
            return {key: self.tensors(x, *path, key) for key, x in value.items()}
        if isinstance(value, tuple):
            return tuple(self.tensors(x, *path, i) for i, x in enumerate(value))
        new = torch.tensor(value, device=self.device)
        return self.buffers.setdefault(path, new).copy_(new)

    def reset(self, *, seed=None, options=None):
        if options:
            options = {"reset_mask": options["reset_mask"].cpu().numpy()}
        observation, info = self.inner.reset(seed=seed, options=options)
        return self.tensors(observation, 0), self.tensors(info, 4)

    def step(self, actions):
        def to_numpy(batch):
            assert batch.device == torch.device(self.device)
            return batch.cpu().numpy()

        assert not isinstance(actions, np.ndarray)
        given = apply_to_collection(actions, torch.Tensor, to_numpy)
        observation, *rest, info = self.inner.step(given)
        if (final := info.pop("final_obs", None)) is not None and self.final_key:
            space = self.single_observation_space
            rows = [space.sample() if x is None else x for x in final]
            empty = gym.vector.utils.create_empty_array(space, self.num_envs)
            info[self.final_key] = gym.vector.utils.concatenate(space, rows, empty)
        return self.tensors((observation, *rest, info))


class TorchVector(InTensors, VectorEnv):
    def __init__(self, inner, device):
        super().__init__(inner, device)
        self.metadata = inner.metadata


class ManiSkillLike(InTensors, VectorEnv):
    """Declares no reset mode, and has its own key for the final observation."""

    final_key = "final_observation"
    auto_reset = True


class IsaacLike(InTensors, gym.Env):
    """No `VectorEnv`; no final observation; observations in groups; one instance at a time."""

    final_key = None
    is_vector_env = True
    alive, built = 0, 0

    def __init__(self, inner, device):
        assert not IsaacLike.alive, "a simulation already exists"
        IsaacLike.alive, IsaacLike.built = 1, IsaacLike.built + 1
        super().__init__(inner, device)
        self.single_observation_space = spaces.Dict(policy=inner.single_observation_space)

    def reset(self, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return {"policy": observation}, info

    def step(self, actions):
        observation, *rest = super().step(actions)
        return {"policy": observation}, *rest

    def close(self):
        IsaacLike.alive = 0


class Counter(VectorEnv):
    """In torch throughout: shows its step count, pays 1 a step and is cut after three.

    `spoil` may change what a step returns, given as a dict by field.
    """

    single_observation_space = spaces.Box(0, 3, (1,))
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs, device="cpu", spoil=None):
        self.num_envs, self.device, self.spoil = num_envs, device, spoil
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        self.t = torch.zeros(self.num_envs, 1, device=self.device)
        return self.t, {}

    def step(self, actions):
        final, self.steps = self.t + 1, self.steps + 1
        self.t = final % 3
        fields = {
            "observation": self.t,
            "reward": torch.ones(self.num_envs, device=self.device),
            "terminated": final[:, 0] < 0,
            "truncated": final[:, 0] == 3,
            "info": {"final_obs": final},
        }
        return tuple((fields | (self.spoil(self, fields) if self.spoil else {})).values())


class HiddenPrize(VectorEnv):
    """One-step episodes that pay 1 for a high action, plus a prize that only the critic sees."""

    def __init__(self, num_envs, actions="discrete", actor_group="policy"):
        self.num_envs, self.actor_group = num_envs, actor_group
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_action_space = envs.ACTION_SPACES[actions]
        groups = {actor_group: spaces.Box(-1, 1, (1,)), "critic": spaces.Box(-1, 1, (2,))}
        self.single_observation_space = spaces.Dict(groups)
        self.middle = 10.5 if actions == "discrete" else 2.5

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator = torch.Generator().manual_seed(seed)
        self.prize = 2.0 * torch.randint(2, (self.num_envs, 1), generator=self.generator) - 1
        return {self.actor_group: 0 * self.prize, "critic": self.prize.repeat(1, 2)}, {}

    def step(self, actions):
        reward = self.prize[:, 0] + (actions.view(self.num_envs, -1)[:, 0] > self.middle)
        done, (observation, _) = torch.ones(self.num_envs, dtype=torch.bool), self.reset()
        return observation, reward, done, ~done, {"final_obs": observation}
