"""Small turn-based PettingZoo games whose answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv


class Game(AECEnv):
    """PettingZoo's bookkeeping. A subclass writes `begin`, `move` and `observe`."""

    metadata = {"name": "game"}  # noqa: RUF012

    def observation_space(self, agent):
        return self.observations

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = self.begin(np.random.default_rng(seed))

    def step(self, action):
        player = self.agent_selection
        if self.terminations[player] or self.truncations[player]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[player] = 0
        self._clear_rewards()
        self.agent_selection = self.move(player, action)
        self._accumulate_rewards()
        self._deads_step_first()


class Nim(Game):
    """Take 1 to 3 stones, and win by taking the last. So a multiple of 4 is lost to best play."""

    possible_agents = ("first", "second")
    actions = spaces.Discrete(3, start=1)

    def __init__(self, stones=(5, 10)):
        self.first_stones = stones
        self.observations = spaces.Discrete(max(stones) + 1)

    def begin(self, random):
        self.stones = int(random.choice(self.first_stones))
        self._show_masks()
        return "first"

    def move(self, player, action):
        assert action <= self.stones
        self.stones -= action
        self._show_masks()
        other = "first" if player == "second" else "second"
        if not self.stones:
            self.rewards, self.terminations = {player: 1, other: -1}, {player: True, other: True}
        return other

    def _show_masks(self):
        mask = (np.arange(1, 4) <= self.stones).astype(np.int8)
        self.infos = {agent: {"action_mask": mask} for agent in self.agents}

    def observe(self, agent):
        return self.stones


def best_nim_move(player, observation, action_mask, otherwise=1):
    return observation % 4 or otherwise


class Scripted(Game):
    """Whatever the actions, move `i` is `movers[i]`'s, and gives the n-th player `n * 10**i`.

    A player sees the number of moves so far and its own number. `leaves` has the players who are
    terminated after so many moves, and the rest meet the `ending`.
    """

    observations, actions = spaces.Box(0, 99, (2,)), spaces.Discrete(2)

    def __init__(self, movers, players="ab", leaves=None, ending="terminations"):
        self.movers, self.possible_agents = movers, list(players)
        self.leaves, self.ending = leaves or {}, ending

    def begin(self, random):
        self.moves = 0
        return self.movers[0]

    def move(self, player, action):
        self.rewards = {x: self._number(x) * 10**self.moves for x in self.agents}
        self.moves += 1
        self.terminations |= {x: True for x, at in self.leaves.items() if at == self.moves}
        if self.moves < len(self.movers):
            return self.movers[self.moves]
        setattr(self, self.ending, dict.fromkeys(self.agents, True))
        return player

    def _number(self, player):
        return self.possible_agents.index(player) + 1

    def observe(self, agent):
        return np.array([self.moves, self._number(agent)], np.float32)


def game(env, steps=64, num_envs=4, **kwargs):
    """A config for a short run of PPO on one of these classes, or on an env id."""
    return {
        "algorithm": {"name": "ppo", "rollout_steps": 8, "batch_size": 16, "epochs": 2, "lr": 0.01},
        "env": {"id": env, "num_envs": num_envs, "kwargs": kwargs},
        "network": {"hidden": [16]},
        "total_steps": steps,
    }
