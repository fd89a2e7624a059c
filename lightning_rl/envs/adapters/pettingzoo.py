"""A PettingZoo env, parallel or turn-based, as the one Gymnasium env of all its agents."""

import copy
import logging
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.episode_metrics import info_entries
from lightning_rl.envs.masks import MASK_KEY, agent_mask
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.observed_space import observed_space
from lightning_rl.envs.seeding import distinct_leaves, seed_spaces
from lightning_rl.envs.team import (
    ABSENT,
    AGE,
    REWARD,
    TERMINATED,
    TRUNCATED,
    Team,
    check_multi_agent_config,
)
from lightning_rl.errors import InputError, SettingError, prefix_errors
from lightning_rl.plugins import import_object

logger = logging.getLogger(__name__)

_warned: set[tuple[str, str]] = set()  # by the env's name, as a run has many copies of it


def is_pettingzoo(env: Any) -> bool:
    """Recognise a PettingZoo env without importing PettingZoo, which changes SDL's settings."""
    if any(base.__name__ in ("ParallelEnv", "AECEnv") for base in type(env).__mro__):
        return True
    return not isinstance(env, gym.Env | type) and hasattr(env, "possible_agents")


def as_team(env: Any, config: EnvConfig) -> "PettingZooEnv":
    """Apply the config's wrappers, which take and give a PettingZoo env, and make one env of it."""
    check_multi_agent_config(config)
    for wrapper in config.wrappers:
        kind = import_object(wrapper.class_path)
        if isinstance(kind, type) and issubclass(kind, gym.Wrapper):
            raise SettingError(
                "env.wrappers",
                f"env.wrappers: {kind.__name__} wraps an env with one agent, and {config.name} is "
                "a PettingZoo env; use a wrapper that takes an AECEnv or a ParallelEnv",
            )
        env = wrapper.build(env)
    with prefix_errors(config.name):
        return (TurnBasedGame if hasattr(env, "agent_iter") else ParallelTeam)(env, config)


class PettingZooEnv(gym.Env):
    """A PettingZoo env with the observations and actions that `envs/team.py` describes."""

    def __init__(self, env: Any, config: EnvConfig) -> None:
        self._env, self._config = env, config
        self.inner_envs = [getattr(env, "unwrapped", env), env]  # where attributes are looked for
        self._max_episode_steps = config.max_episode_steps
        self.metadata = getattr(env, "metadata", {})
        agents = list(getattr(env, "possible_agents", ()))
        names = {str(agent): agent for agent in agents}
        if not agents or len(names) < len(agents):
            raise InputError(f"possible_agents must list each agent that may play, not {agents}")
        observation_spaces, action_spaces = (
            {name: _space(env, kind, agent) for name, agent in names.items()}
            for kind in ("observation_space", "action_space")
        )
        observed = {name: observed_space(x, config) for name, x in observation_spaces.items()}
        team = self._team = Team(observed, action_spaces)
        self.observation_space, self.action_space = team.observation_space, team.action_space
        self._columns = {names[name]: column for column, name in enumerate(team.agents)}
        self._leaf_spaces = distinct_leaves([*observation_spaces.values(), *action_spaces.values()])
        self._blanks = team.blanks()
        # The space reveals a mask even if only agents that join later have one.
        self._has_masks = any(
            agent_mask(getattr(observation_spaces[name], "spaces", None), {}, space) is not None
            for name, space in action_spaces.items()
        )

    def _new_status(self) -> np.ndarray:
        status = np.zeros((4, len(self._columns)), np.float32)
        status[AGE] = ABSENT
        return status

    def _column(self, agent: Any) -> int:
        if agent not in self._columns:
            raise InputError(f"agent {agent!r} is not in possible_agents")
        return self._columns[agent]

    def _rewards(self, rewards: Mapping[Any, Any]) -> np.ndarray:
        row = np.zeros(len(self._columns))
        for agent, reward in rewards.items():
            column = self._column(agent)
            try:
                row[column] = reward if isinstance(reward, float) else float(np.squeeze(reward))
            except (TypeError, ValueError):
                raise InputError(f"the reward of {agent!r} is {reward!r}, not a number") from None
        return row

    def _info(self, infos: Mapping[Any, Any], masks: dict[str, Any]) -> dict[str, Any]:
        given = [x for x in infos.values() if x and isinstance(x, Mapping)]
        info = self._team_info(given)
        self._has_masks |= bool(masks) or any(x.get(MASK_KEY) is not None for x in given)
        if self._has_masks:
            info[MASK_KEY] = masks
        return info

    def _team_info(self, infos: list[Any]) -> dict[str, Any]:
        """The agents' infos merged; a logged value is the mean over the agents that gave it."""
        info = {key: x for agent_info in infos for key, x in agent_info.items() if key != MASK_KEY}
        for key in self._config.info_keys:
            found = [info_entries(agent_info, key) for agent_info in infos]
            means = {
                name.removeprefix(f"{key}/"): _mean([x.get(name) for x in found])
                for name in ChainMap(*found)
            }
            if means:
                info[key] = means.get(key, means)
        if "episode_metrics" in info:
            given = [agent_info.get("episode_metrics", {}) for agent_info in infos]
            info["episode_metrics"] = {
                key: np.mean([agent_info[key] for agent_info in given if key in agent_info])
                for key in dict.fromkeys(key for agent_info in given for key in agent_info)
            }
        return info

    def render(self) -> Any:
        return self._env.render() if hasattr(self._env, "render") else None

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()


class ParallelTeam(PettingZooEnv):
    """A `ParallelEnv`.

    An agent plays while it is in `env.agents` and has not ended. The episode lasts while any does.
    """

    _state: Any = None  # the last that was read; once none plays, it may be unreadable
    _is_terminated = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            seed_spaces(self._leaf_spaces, seed)
        result = self._env.reset(seed=seed)
        if not _are_dicts(result, 2):
            raise InputError("reset() must return (observations, infos), each a dict by agent")
        self._observations, self._returns = dict(self._blanks), np.zeros(len(self._columns))
        self._ages: dict[Any, int] = {}  # the steps of each playing agent since it joined
        self._ended: set[Any] = set()
        self._steps, self._is_terminated = 0, False
        observations, infos = result
        first = self._observe(observations, infos, self._new_status(), {})
        if not self._ages:
            raise InputError("agents is empty after reset(); it must list those that are playing")
        return first

    def step(self, action: Mapping[str, Any]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        result = self._env.step({agent: action[str(agent)] for agent in self._ages})
        with prefix_errors(self._config.name):
            return self._read(result)

    def _read(self, result: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not _are_dicts(result, 5):
            raise InputError(
                "step() must return observations, rewards, terminations, truncations and infos, "
                "each a dict by agent"
            )
        observations, rewards, terminations, truncations, infos = result
        status, agent_rewards = self._new_status(), self._rewards(rewards)
        for agent, column in self._columns.items():
            if agent_rewards[column] and agent not in self._ages:
                _warn_once(
                    self._config.name,
                    "%s gave a reward to %r for a step that it did not play; that counts in the "
                    "returns, but is not learned from",
                    agent,
                )
        status[REWARD] = agent_rewards
        self._returns += agent_rewards
        # An env may keep an ended agent in `agents`. It rejoins once its termination is False.
        listed = set(self._env.agents)
        self._ended = {x for x in self._ended & listed if terminations.get(x, True)}
        self._ended |= {x for x in listed if terminations.get(x) or truncations.get(x)}
        for agent in self._ages:
            column = self._columns[agent]
            if agent in self._ended or agent not in listed:
                is_truncated = truncations.get(agent) and not terminations.get(agent)
                status[TRUNCATED if is_truncated else TERMINATED, column] = 1
        observation, info = self._observe(observations, infos, status, self._ages)
        truncated = not self._ages and bool(status[TRUNCATED].any())
        self._is_terminated = not self._ages and not truncated
        self._steps += 1
        truncated |= self._steps == self._max_episode_steps and not self._is_terminated
        if truncated or self._is_terminated:
            returns = self._team.group_returns(self._returns)
            info["episode_metrics"] = {**returns, **info.get("episode_metrics", {})}
        return observation, float(agent_rewards.mean()), self._is_terminated, truncated, info

    def _observe(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
        status: np.ndarray,
        ages: dict[Any, int],
    ) -> tuple[Any, dict[str, Any]]:
        """Find who plays next. A truncated agent keeps its last observation for the bootstrap."""
        listed = getattr(self._env, "agents", ())
        self._ages = {x: ages.get(x, -1) + 1 for x in listed if x not in self._ended}
        for agent in ages.keys() - self._ages.keys():
            name = str(agent)
            last = self._blanks[name]
            if status[TRUNCATED, self._columns[agent]]:
                last = observations.get(agent, self._observations[name])
            self._observations[name] = copy.deepcopy(last)
        masks: dict[str, Any] = {}
        for agent, age in self._ages.items():
            name, status[AGE, self._column(agent)] = str(agent), age
            if agent not in observations:
                raise InputError(f"agent {agent!r} is in agents, but has no observation")
            self._observations[name] = observations[agent]
            space = self._team.action_space[name]
            mask = agent_mask(self._observations[name], infos.get(agent) or {}, space)
            if mask is not None:
                masks[name] = mask
        return {"agents": dict(self._observations), "status": status}, self._info(infos, masks)

    def critic_observation(self, codec: ObservationCodec) -> np.ndarray:
        """The env's `state()`, encoded. Nothing bootstraps from the one after a termination."""
        if self._is_terminated:
            return self._state
        try:
            self._state = codec.encode(self._env.state())
        except Exception as error:
            if self._ages:
                raise
            _warn_once(  # it is often built from `agents`, which is now empty
                self._config.name,
                "%s has no usable state() once all its agents are truncated (%r), so a time "
                "limit bootstraps from the state before it",
                error,
            )
        return self._state

    def find_state_space(self) -> spaces.Space | None:
        """The space of `state()`, if the env has one; to be called after `reset`."""
        try:
            state = self._env.state() if callable(getattr(self._env, "state", None)) else None
        except (NotImplementedError, AttributeError) as error:
            # PettingZoo's own `state` reads `metadata`, which an env may lack, for its message.
            if isinstance(error, AttributeError) and error.name != "metadata":
                raise
            state = None
        if state is None:
            return None
        for env in reversed(self.inner_envs):
            if isinstance(getattr(env, "state_space", None), spaces.Space):
                return env.state_space
        array = np.asarray(state)
        if array.dtype.kind not in "biuf":
            raise InputError("state() is not an array of numbers, so the env needs a state_space")
        if array.dtype == np.uint8:
            return spaces.Box(0, 255, array.shape, np.uint8)
        dtype: Any = np.promote_types(array.dtype, np.float32)
        return spaces.Box(-np.inf, np.inf, array.shape, dtype)


class TurnBasedGame(PettingZooEnv):
    """An `AECEnv`. A step is one move, by the only player that `status` does not show as absent.

    `status` also has what the last move paid each player, and who has ended by now. The env's own
    reward is zero, and it leaves the time limit to `Games`, which knows whose moves count.
    """

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            seed_spaces(self._leaf_spaces, seed)
        self._env.reset(seed=seed)
        self._moves = dict.fromkeys(self._columns, 0)
        self._joined: set[Any] = set()
        self._last_observations: dict[Any, Any] = {}  # of truncated players, for the bootstrap
        first = self._next_turn(self._new_status())
        if self._turn is None:
            raise InputError("no player is left to move after reset()")
        return first

    def step(self, action: Mapping[str, Any]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        assert self._turn is not None
        player, status = self._turn[0], self._new_status()
        self._env.step(action[str(player)])
        self._moves[player] += 1
        with prefix_errors(self._config.name):
            status[REWARD] = self._rewards(self._env.rewards)
            observation, info = self._next_turn(status)
        return observation, 0.0, self._turn is None, False, info

    def current_turn(self) -> tuple[Any, Any, Any] | None:
        """The player who is to move, and its observation and mask as the env gave them."""
        return self._turn

    def _next_turn(self, status: np.ndarray) -> tuple[Any, dict[str, Any]]:
        env, masks = self._env, {}
        infos = dict(env.infos)  # before those of the players who have ended are removed
        playing = self._note_endings(status)
        observations = self._blanks | {str(x): own for x, own in self._last_observations.items()}
        self._turn: tuple[Any, Any, Any] | None = None
        if playing:
            player = self._select_among(playing)
            name, observation = str(player), env.observe(player)
            space = self._team.action_space[name]
            mask = agent_mask(observation, env.infos.get(player) or {}, space)
            self._turn = player, observation, mask
            observations[name], status[AGE, self._column(player)] = observation, self._moves[player]
            masks = {} if mask is None else {name: mask}
        return {"agents": observations, "status": status}, self._info(infos, masks)

    def _note_endings(self, status: np.ndarray) -> list[Any]:
        """Mark in `status` the players who have ended, and return the others."""
        env, playing = self._env, []
        agents, terminations, truncations = env.agents, env.terminations, env.truncations
        self._joined.update(agents)
        for player in self._joined:
            if player in agents and not (terminations.get(player) or truncations.get(player)):
                playing.append(player)
                self._last_observations.pop(player, None)
                continue
            is_truncated = truncations.get(player) and not terminations.get(player)
            if is_truncated and player not in self._last_observations:
                self._last_observations[player] = copy.deepcopy(env.observe(player))
            ending = TRUNCATED if player in self._last_observations else TERMINATED
            status[ending, self._column(player)] = 1
        return playing

    def _select_among(self, playing: list[Any]) -> Any:
        """Take the empty turns of players who have ended, until one who plays is selected."""
        for _ in self._columns:
            player = self._env.agent_selection
            if player in playing:
                return player
            self._env.step(None)
        raise InputError(
            f"agent_selection stays at {player!r}, who has ended; step(None) must call "
            "_was_dead_step"
        )


def _warn_once(name: str, message: str, detail: object) -> None:
    if (name, message) not in _warned:
        _warned.add((name, message))
        logger.warning(message, name, detail)


def _space(env: Any, kind: str, agent: Any) -> spaces.Space:
    getter = getattr(env, kind, None)
    space = getter(agent) if callable(getter) else None
    if not isinstance(space, spaces.Space):
        raise InputError(f"{kind}({agent!r}) must give a Gymnasium space")
    return space


def _mean(values: list[Any]) -> Any:
    """Of those that are not None. If one is not a number, it is returned, to be refused later."""
    given = [x for x in values if x is not None]
    for x in given:
        if np.size(x) != 1 or np.asarray(x).dtype.kind not in "biuf":
            return x
    return np.mean([np.squeeze(x) for x in given]) if given else None


def _are_dicts(result: Any, count: int) -> bool:
    is_sized = isinstance(result, tuple) and len(result) == count
    return is_sized and all(isinstance(part, Mapping) for part in result)
