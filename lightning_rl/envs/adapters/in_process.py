"""Stepping single environments in the training process."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs import attributes
from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters.conventions import BAD_STEP, layers
from lightning_rl.envs.batched import Observed, Step
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.masks import LATE_MASK, LOST_MASK
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import InputError
from lightning_rl.plugins import unshared


class InProcessEnvs:
    """An `EnvGroup` that steps its environments one after another."""

    def __init__(self, envs: Sequence[gym.Env], interface: EnvInterface) -> None:
        self.num_envs = len(envs)
        self.current: int | None = None
        self._envs = envs
        self._interface = interface
        self._codec = ObservationCodec(interface.observation_space)
        self._actions = ActionCodec.of(interface.action_space)
        self._takes_scalars = isinstance(interface.action_space, gym.spaces.Discrete)
        self._observations = np.zeros((len(envs), *self._codec.shape), self._codec.dtype)
        self._reward_shape = (len(envs), *interface.reward_shape)
        self._masks: list[Any] = [None] * len(envs)
        self._states: np.ndarray | None = None
        if interface.critic_space is not None:
            codec = self._state_codec = ObservationCodec(interface.critic_space)
            self._states = np.zeros((len(envs), *codec.shape), codec.dtype)
        if len({id(list(layers(env.unwrapped))[-1]) for env in envs}) < len(envs):
            raise self._misuse("it returned the same env twice; each call must build a new one")

    def reset(self, seeds: Mapping[int, int], steps: Sequence[int] = ()) -> Observed:
        for index, seed in seeds.items():
            self.current = index
            if steps:
                self._envs[index].get_wrapper_attr("move_schedule_to")(steps[index])
            self._observe(index, *self._envs[index].reset(seed=seed))
        return self._observed()

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        rewards = np.zeros(self._reward_shape)
        terminated, truncated = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        metrics: dict[str, np.ndarray] = {}
        done, kept = None, self._interface.kept_info
        infos = np.zeros((self.num_envs, kept.size)) if kept else None
        rows = actions.tolist() if self._takes_scalars else actions
        for index in range(self.num_envs) if active is None else np.flatnonzero(active).tolist():
            self.current = index
            result = self._envs[index].step(rows[index])
            if len(result) != 5 or not isinstance(result[4], dict):
                raise self._misuse(BAD_STEP)
            observation, reward, ended, cut, info = result
            if ended or cut:
                terminated[index], truncated[index] = ended, cut
                done = terminated | truncated
                for key, value in info.get("episode_metrics", {}).items():
                    metrics.setdefault(key, np.full(self.num_envs, np.nan))[index] = float(value)
            rewards[index] = reward if isinstance(reward, float) else self._as_reward(reward)
            self._observe(index, observation, info, ended or cut)
            if kept and infos is not None:
                infos[index] = kept.encode(info)
        observed = self._observed()
        return Step(
            observed, observed, rewards, terminated, truncated, done, active, metrics, infos
        )

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        return [attributes.call(env, name, *args, **kwargs)[0] for env in self._envs]

    def set_attr(self, name: str, value: Any) -> None:
        for env in self._envs:
            attributes.set_attr(env, name, unshared(value))

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _observe(
        self, index: int, observation: Any, info: dict[str, Any], ended: bool = False
    ) -> None:
        is_encoded = self._codec.is_encoded(observation)
        self._observations[index] = observation if is_encoded else self._codec.encode(observation)
        if self._states is not None:
            self._states[index] = self._state(self._envs[index].unwrapped)
        if self._interface.has_action_mask:
            self._masks[index] = self._mask(info.get("action_mask"), ended)
        elif self._interface.forbids_action_mask and "action_mask" in info:
            raise self._misuse(LATE_MASK)

    def _state(self, env: Any) -> np.ndarray:
        try:
            return env.critic_observation(self._state_codec)
        except InputError as error:
            raise self._misuse(f"state(): {error}") from None

    def _mask(self, given: Any, ended: bool) -> np.ndarray:
        if given is None and not ended:
            raise self._misuse(LOST_MASK)
        if given is None:
            given = np.ones(sum(self._actions.choices or ()))
        try:
            return self._actions.encode_mask(given, ended)
        except InputError as error:
            raise self._misuse(str(error)) from None

    def _observed(self) -> Observed:
        masks = np.array(self._masks) if self._interface.has_action_mask else None
        states = None if self._states is None else self._states.copy()
        return Observed(self._observations.copy(), masks, states)

    def _as_reward(self, reward: Any) -> np.ndarray:
        try:
            return np.asarray(reward, dtype=np.float64).reshape(self._interface.reward_shape)
        except (TypeError, ValueError):
            raise self._misuse(
                f"the reward {reward!r} is neither one number nor a member of its reward_space"
            ) from None

    def _misuse(self, cause: str) -> InputError:
        return InputError(f"{self._interface.name}: {cause}")
