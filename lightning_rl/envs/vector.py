"""Stepping several environments as one.

Gymnasium's own vector envs reset by themselves, merge every `info`, and step all their members or
none. A collector instead needs the true last observation of each episode, a seed of its choosing
for each reset, and envs that sit idle while others finish an episode or replay one after a resume.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import InputError


class Observed(NamedTuple):
    """What each env shows now; the arrays are `[env, ...]` and are never written to again."""

    observation: np.ndarray
    action_mask: np.ndarray | None


class Step(NamedTuple):
    """The result of one action in each env. An idle env repeats what it showed, with no reward."""

    seen: Observed
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episode_metrics: dict[int, dict[str, float]]  # by env, from the `info` that ended an episode


class VectorEnv(Protocol):
    """Environments that never reset by themselves."""

    num_envs: int

    def reset(self, seeds: Mapping[int, int]) -> Observed:
        """Reset the envs whose indices are the keys of `seeds`; the first call resets them all."""

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        """Step every env, or only those where `active` is True."""

    def close(self) -> None: ...


class InProcessEnvs:
    """Steps its environments one after another."""

    def __init__(self, envs: Sequence[gym.Env], interface: EnvInterface) -> None:
        self.num_envs = len(envs)
        self._envs = envs
        self._interface = interface
        self._codec = ObservationCodec(interface.observation_space)
        self._actions = ActionCodec.of(interface.action_space)
        self._takes_scalars = isinstance(interface.action_space, gym.spaces.Discrete)
        self._observations: list[Any] = [None] * len(envs)
        self._masks: list[Any] = [None] * len(envs)
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise self._misuse("it returned the same env twice; each call must build a new one")

    def reset(self, seeds: Mapping[int, int]) -> Observed:
        for index, seed in seeds.items():
            self._see(index, *self._envs[index].reset(seed=seed))
        return self._seen()

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        rewards = np.zeros((self.num_envs, *self._interface.reward_shape))
        terminated, truncated = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        metrics = {}
        rows = actions.tolist() if self._takes_scalars else actions
        for index in range(self.num_envs) if active is None else np.flatnonzero(active).tolist():
            result = self._envs[index].step(rows[index])
            if len(result) != 5 or not isinstance(result[4], dict):
                raise self._misuse(
                    "step() must return five values, the last an info dict, as in Gymnasium"
                )
            observation, reward, ended, cut, info = result
            if ended or cut:
                terminated[index], truncated[index] = ended, cut
            rewards[index] = reward if isinstance(reward, float) else self._as_reward(reward)
            self._see(index, observation, info, ended or cut)
            if "episode_metrics" in info:
                metrics[index] = {key: float(x) for key, x in info["episode_metrics"].items()}
        return Step(self._seen(), rewards, terminated, truncated, metrics)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _see(self, index: int, observation: Any, info: dict[str, Any], ended: bool = False) -> None:
        self._observations[index] = self._codec.encode(observation)
        if self._interface.has_action_mask:
            self._masks[index] = self._mask(info.get("action_mask"), ended)
        elif self._interface.forbids_action_mask and "action_mask" in info:
            raise self._misuse(
                "info has an action_mask now but had none after reset(); give one there too, or "
                "set env.use_action_mask=false"
            )

    def _mask(self, given: Any, ended: bool) -> np.ndarray:
        if given is None and not ended:
            raise self._misuse("info had an action_mask after reset() but has none now")
        if given is None:
            given = np.ones(sum(self._actions.choices or ()))
        try:
            return self._actions.encode_mask(given, ended)
        except InputError as error:
            raise self._misuse(str(error)) from None

    def _seen(self) -> Observed:
        masks = np.array(self._masks) if self._interface.has_action_mask else None
        return Observed(np.array(self._observations), masks)

    def _as_reward(self, reward: Any) -> np.ndarray:
        try:
            return np.asarray(reward, dtype=np.float64).reshape(self._interface.reward_shape)
        except (TypeError, ValueError):
            raise self._misuse(
                f"the reward {reward!r} is neither one number nor a member of its reward_space"
            ) from None

    def _misuse(self, cause: str) -> InputError:
        return InputError(f"{self._interface.name}: {cause}")


class _AnyAction(gym.Space):
    def contains(self, x: Any) -> bool:
        return True


class NativeCartPoles:
    """Gymnasium's array implementation of CartPole, with its own resets switched off."""

    def __init__(self, num_envs: int, max_episode_steps: int) -> None:
        self.num_envs = num_envs
        self._env: Any = CartPoleVectorEnv(num_envs, max_episode_steps)
        self._env.reset(seed=0)
        # Decoded actions are always members, and checking that costs a fifth of each step.
        self._env.action_space = _AnyAction()

    def reset(self, seeds: Mapping[int, int]) -> Observed:
        env = self._env
        for index, seed in seeds.items():
            env.state[:, index] = np.random.default_rng(seed).uniform(env.low, env.high, 4)
            env.steps[index] = 0
        return self._seen()

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        env = self._env
        before = env.state
        _, reward, terminated, truncated, _ = env.step(actions)
        env.prev_done[:] = False
        if active is not None:
            env.state = np.where(active, env.state, before)
            env.steps -= ~active
            reward, terminated, truncated = reward * active, terminated & active, truncated & active
        return Step(self._seen(), reward, terminated, truncated, {})

    def close(self) -> None:
        self._env.close()

    def _seen(self) -> Observed:
        return Observed(self._env.state.T.astype(np.float32, order="C"), None)
