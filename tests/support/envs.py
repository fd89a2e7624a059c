"""Tiny tasks whose right answers are known. Each takes the kind of action space to offer."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ACTION_SPACES = {
    "discrete": spaces.Discrete(2, start=10),
    "box": spaces.Box(np.float32([0, -1]), np.float32([5, 1])),
    "multi_discrete": spaces.MultiDiscrete([2, 3], start=[-1, 4]),
    "multi_binary": spaces.MultiBinary(3),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
    "hybrid": spaces.Dict(
        gear=spaces.Discrete(2, start=10),
        arm=spaces.Tuple([spaces.Box(2, 5, (2,)), spaces.MultiDiscrete([2, 3])]),
    ),
}

OBSERVATION_SPACES = {
    "discrete": spaces.Discrete(2, start=10),
    "scalar": spaces.Box(0, 1, ()),
    "doubles": spaces.Box(-1, 1, (2, 3), np.float64),
    "image": spaces.Box(0, 255, (36, 40, 3), np.uint8),
    "tuple": spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
    "nested": spaces.Dict(
        sight=spaces.Dict(image=spaces.Box(0, 255, (1, 8, 8), np.uint8)),
        body=spaces.Box(-1, 1, (3,)),
    ),
    "text": spaces.Text(5),
    "sequence": spaces.Dict(fine=spaces.Discrete(2), words=spaces.Sequence(spaces.Discrete(3))),
    "padded": spaces.Dict(
        body=spaces.Box(-1, 1, (2,)),
        items=spaces.Sequence(spaces.Dict(at=spaces.Box(0, 900, (2,)), kind=spaces.Discrete(3))),
        mission=spaces.Text(9),
        roads=spaces.Graph(spaces.Discrete(3), spaces.Box(0, 50, (2,))),
    ),
    "unsupported": spaces.Dict(fine=spaces.Discrete(2), either=spaces.OneOf([spaces.Discrete(3)])),
}


class Probe(gym.Env):
    """Shows its step count, pays 1 a step and terminates after `length` steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, actions="discrete", length=3):
        self.action_space = ACTION_SPACES[actions]
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        self.t += 1
        reward = self.pay(action)
        return self.observe(), reward, self.t == self.length, False, {}

    def observe(self):
        return np.float32([self.t])

    def pay(self, action):
        return 1.0

    def is_high(self, action):
        """Whether the first dimension of `action` is in the upper half of its range."""
        if isinstance(action, dict):
            return action["gear"] == 11
        middle = {"Discrete": 10.5, "MultiDiscrete": -0.5, "MultiBinary": 0.5, "Box": 2.5}
        return np.ravel(action)[0] > middle[type(self.action_space).__name__]


class OneState(Probe):
    """Pays 1 a step, for ever unless given a length."""

    def __init__(self, actions="discrete", length=None):
        super().__init__(actions, length)

    def observe(self):
        return np.float32([1])


class DelayedCue(Probe):
    """Shows a cue; the first action must match it, and is paid 1 only after the second."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, actions="discrete"):
        super().__init__(actions, length=2)

    def observe(self):
        if self.t == 0:
            self.cue = self.np_random.choice([-1, 1])
            return np.float32([self.cue, 0])
        return np.float32([0, 1 if self.matched else -1])

    def pay(self, action):
        if self.t == 1:
            self.matched = self.is_high(action) == (self.cue > 0)
        return float(self.t == 2 and self.matched)


class Drift(Probe):
    """A random walk near `offset` that the actions push, with episodes of uneven length."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, actions="discrete", offset=0.0, reuse_array=False):
        super().__init__(actions)
        self.offset, self.reuse_array = offset, reuse_array
        self.position = np.zeros(2, np.float32)

    def observe(self):
        if self.t == 0:
            self.length = self.np_random.integers(5, 15)
            self.position[:] = self.offset
        self.position += self.np_random.normal(size=2)
        return self.position if self.reuse_array else self.position.copy()

    def pay(self, action):
        self.position[0] += 1 if self.is_high(action) else -1
        return -abs(float(self.position[0]) - self.offset)


class Sampled(Probe):
    """Shows random members of an observation space."""

    def __init__(self, actions="discrete", observations="nested"):
        super().__init__(actions, length=5)
        self.observation_space = OBSERVATION_SPACES[observations]

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Faulty(Probe):
    """Goes wrong at its `at`th step; if `rank` is given, only in that process."""

    def __init__(self, actions="discrete", fault="observation", at=50, rank=None):
        super().__init__(actions, length=7)
        self.fault, self.steps = fault, 0
        self.at = at if rank in (None, int(os.environ.get("LOCAL_RANK", 0))) else None

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps == self.at:
            match self.fault:
                case "observation":
                    observation = np.float32([np.nan])
                case "reward":
                    reward = np.inf
                case "huge reward":
                    reward = 3e38
                case "exception":
                    raise ZeroDivisionError("a bug in the user's env")
                case "death":
                    os.kill(os.getpid(), signal.SIGKILL)
        return observation, reward, *rest


class UnevenRanks(Probe):
    """Episodes of 3 steps on rank 0, and 7 on rank 1."""

    def __init__(self, actions="discrete"):
        super().__init__(actions, length=3 + 4 * int(os.environ.get("LOCAL_RANK", 0)))


class Objectives(gym.Wrapper):
    """Pays the env's reward as the first of `count` objectives, and nothing on the others."""

    def __init__(self, env, count):
        super().__init__(env)
        self.reward_space = spaces.Box(-np.inf, np.inf, (count,))

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, np.array([reward] + [0.0] * (self.reward_space.shape[0] - 1)), *rest


class Costly(gym.Wrapper):
    """Every step costs 0.5."""

    def step(self, action):
        *result, info = self.env.step(action)
        return *result, info | {"cost": 0.5}
