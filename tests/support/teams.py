"""Small PettingZoo envs whose right answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


class Shifts(ParallelEnv):
    """Each agent plays from one step to another, sees the time, and earns its own wage a step.

    `early` terminates, `cut` is truncated while others play on, and `late` joins and terminates.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    HOURS = {"early": (0, 2), "cut": (0, 3), "late": (2, 5)}  # noqa: RUF012

    def __init__(self, tidy=True, render_mode=None):
        self.possible_agents, self.tidy, self.wage = list(self.HOURS), tidy, 1.0

    def observation_space(self, agent):
        return spaces.Discrete(6)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def on_duty(self):
        return [name for name, (first, last) in self.HOURS.items() if first <= self.time < last]

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = self.on_duty()
        return dict.fromkeys(self.agents, 0), {name: {} for name in self.agents}

    def step(self, actions):
        assert list(actions) == self.on_duty()
        self.time += 1
        shown = list(dict.fromkeys([*self.agents, *self.on_duty()]))
        self.agents = self.on_duty() if self.tidy else shown
        ended = {name: self.time >= self.HOURS[name][1] for name in shown}
        return (
            dict.fromkeys(shown, self.time),
            {name: self.wage * (1 + self.possible_agents.index(name)) for name in actions},
            {name: x and name != "cut" for name, x in ended.items()},
            {name: x and name == "cut" for name, x in ended.items()},
            {name: {"hours": self.HOURS[name][1]} for name in actions},
        )

    def render(self):
        return np.full((8, 8, 3), 40 * self.time, np.uint8)


class Crew(ParallelEnv):
    """Everything at once. An agent sees a cue, and earns its group's wage for repeating it.

    Pickers choose among three, one of which is forbidden, and one of them leaves at random. The
    pilot, who joins late, gives the cue's sign as a continuous action. With `hidden`, an agent
    sees its cue only on its first step.
    """

    def __init__(self, masks="observation", hidden=False, pilot_wage=1.0, offset=0.0):
        self.possible_agents = ["picker_0", "pilot", "picker_1"]
        self.masks, self.hidden, self.pilot_wage, self.offset = masks, hidden, pilot_wage, offset

    def observation_space(self, agent):
        if agent == "pilot" or self.masks != "observation":
            return box(1)
        return spaces.Dict({"observation": box(1), "action_mask": spaces.MultiBinary(3)})

    def action_space(self, agent):
        return spaces.Box(-2, 2, (2,)) if agent == "pilot" else spaces.Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        self.random, self.time = np.random.default_rng(seed), 0
        self.cues = {name: self.random.choice([-1, 1]) for name in self.possible_agents}
        self.agents = ["picker_0", "picker_1"]
        return self.show(self.agents)

    def show(self, names):
        observations, infos = {}, {name: {} for name in names}
        for name in names:
            is_shown = not self.hidden or self.time == (name == "pilot")
            seen = observations[name] = np.float32([self.offset + self.cues[name] * is_shown])
            mask = np.int8([1, 0, 1]) * (name in self.agents)
            if name != "pilot" and self.masks == "observation":
                observations[name] = {"observation": seen, "action_mask": mask}
            elif name != "pilot":
                infos[name]["action_mask"] = mask
        return observations, infos

    def step(self, actions):
        assert list(actions) == self.agents
        rewards = {}
        for name, action in actions.items():
            assert self.action_space(name).contains(action)
            if name == "pilot":
                rewards[name] = self.pilot_wage * float(action[0] * self.cues[name] > 0)
            else:
                assert action != 2
                rewards[name] = float(action - 2 == self.cues[name])
        self.time += 1
        names = self.agents + ["pilot"] * (self.time == 1)
        terminated = {x: x == "picker_1" and self.random.random() < 0.3 for x in names}
        truncated = dict.fromkeys(names, self.time == 5)
        self.agents = [x for x in names if not (terminated[x] or truncated[x])]
        observations, infos = self.show(names)
        return observations, rewards, terminated, truncated, infos


class Secret(ParallelEnv):
    """One step. Both earn the coin that only the second sees, or with `state` that neither does.

    The first earns 1 more for action 0, and the second for action 1. Their names are numbers.
    """

    def __init__(self, state=False):
        self.possible_agents, self.has_state = [0, 1], state

    def observation_space(self, agent):
        return box(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.coin, self.agents = float(np.random.default_rng(seed).choice([-5, 5])), [0, 1]
        return {0: [0.0], 1: [0.0 if self.has_state else self.coin / 5]}, {}

    def state(self):
        return np.array([self.coin / 5] * len(self.agents)) if self.has_state else super().state()

    def step(self, actions):
        self.agents, over = [], dict.fromkeys(actions, True)
        rewards = {agent: self.coin + (action == agent) for agent, action in actions.items()}
        return {}, rewards, over, dict.fromkeys(actions, False), {}


class Roll(Shifts):
    """All are cut at step 3, and its state is built from those that are still listed."""

    HOURS = {"cut": (0, 3)}  # noqa: RUF012

    def state(self):
        return np.concatenate([[self.time] for _ in self.agents])


class Doubled(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, {name: 2 * x for name, x in rewards.items()}, *rest


def wrapped_shifts():
    return BaseParallelWrapper(Shifts())


class Broken(Shifts):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        if fault == "nobody":
            self.possible_agents = []

    def action_space(self, agent):
        return spaces.Text(3) if self.fault == "space" else super().action_space(agent)

    def step(self, actions):
        observations, rewards, terminated, truncated, infos = super().step(actions)
        match self.fault:
            case "four":
                return observations, rewards, terminated, infos
            case "stranger":
                self.agents = [*self.agents, "ghost"]
            case "unseen":
                del observations["cut"]
            case "reward":
                rewards["cut"] = [1, 2]
            case "observation":
                observations["cut"] = 9
            case "tip":
                rewards["late"] = 3.0
        return observations, rewards, terminated, truncated, infos
