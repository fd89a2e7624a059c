"""Stepping single environments in the current process."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs import attributes
from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters.conventions import BAD_STEP
from lightning_rl.envs.batched import Observed, Step
from lightning_rl.envs.carried_state import CarriedState, Record
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.masks import LATE_MASK, MASK_KEY, MISSING_MASK
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import InputError, prefix_errors
from lightning_rl.plugins import copy_arguments


class InProcessEnvs:
    """Steps `num_envs` environments one after another, and resets them only when asked.

    Args:
        config: The `env` section.
        interface: What `inspect_env` found for that section.
        num_envs: How many envs to build.
        is_saved: Whether to record what each env carries from one episode to the next.

    Attributes:
        current: After an exception, the index of the env that raised it.
    """

    def __init__(
        self, config: EnvConfig, interface: EnvInterface, num_envs: int, is_saved: bool
    ) -> None:
        self.num_envs = num_envs
        self._is_saved, self._scheduled = is_saved, list(config.schedule)
        self._carried: dict[int, CarriedState] = {}
        self.current: int | None = None
        self._envs: list[Any] = [make_env(config) for _ in range(num_envs)]
        self._interface = interface
        self._codec = ObservationCodec(interface.observation_space)
        self._actions = ActionCodec.of(interface.action_space)
        self._is_discrete = isinstance(interface.action_space, gym.spaces.Discrete)
        self._no_rewards = np.zeros((num_envs, *interface.reward_shape))
        self._no_ends = np.zeros(num_envs, bool), np.zeros(num_envs, bool)
        self._observations = np.zeros((num_envs, *self._codec.shape), self._codec.dtype)
        self._masks = (
            np.array([self._actions.exists] * num_envs) if interface.has_action_mask else None
        )
        self._states: np.ndarray | None = None  # for the critic
        if interface.critic_space is not None:
            codec = self._state_codec = ObservationCodec(interface.critic_space)
            self._states = np.zeros((num_envs, *codec.shape), codec.dtype)
        if len({id(list(attributes.layers(env.unwrapped))[-1]) for env in self._envs}) < num_envs:
            raise self._error("it returned the same env twice; each call must build a new one")

    def build(self, seeds: Sequence[int]) -> None:
        """Do nothing: only workers need a seed before they build their envs."""

    def reset(
        self, seeds: Mapping[int, int], schedule_steps: Sequence[int] = ()
    ) -> tuple[Observed, dict[int, Record]]:
        """Reset some envs.

        Args:
            seeds: The seed of each env to reset, by its index. The first call must name them all.
            schedule_steps: For every env, the run's step to move its schedule to before a reset.

        Returns:
            What all the envs show, and what each of those carried into this reset unless it was
            its first.
        """
        records = {}
        for index, seed in seeds.items():
            self.current, env = index, self._envs[index]
            carried = self._carried.get(index)
            if carried:
                records[index] = carried.record()
            if schedule_steps:
                env.get_wrapper_attr("move_schedule_to")(schedule_steps[index])
            observation, info = env.reset(seed=seed)
            self._store(index, observation, info, has_ended=False)
            if carried:
                records[index]["text"] = carried.text_checksums()
            elif self._is_saved:
                self._carried[index] = CarriedState(env, self._scheduled)
        return self._observed(), records

    def load_carried(self, records: Sequence[Record | None], is_edited: bool) -> list[str]:
        """Give each env its record, and return the names of what could not be restored."""
        pairs = zip(self._carried.values(), records, strict=True)
        return [name for own, record in pairs if record for name in own.load(record, is_edited)]

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        """Step every env, or the `active` ones, with members of the action space.

        An env that has ended shows its final observation, and an idle one its previous one.
        """
        rewards, ends, done = self._no_rewards.copy(), self._no_ends, None
        metrics: dict[str, np.ndarray] = {}
        info_codec = self._interface.info_codec
        infos = np.zeros((self.num_envs, info_codec.size)) if info_codec else None
        rows = actions.tolist() if self._is_discrete else actions
        for index in range(self.num_envs) if active is None else np.flatnonzero(active).tolist():
            self.current = index
            result = self._envs[index].step(rows[index])
            if len(result) != 5 or not isinstance(result[4], dict):
                raise self._error(BAD_STEP)
            observation, reward, terminated, truncated, info = result
            if terminated or truncated:
                ends = ends[0].copy(), ends[1].copy()
                ends[0][index], ends[1][index] = terminated, truncated
                done = ends[0] | ends[1]
                for key, value in info.get("episode_metrics", {}).items():
                    metrics.setdefault(key, np.full(self.num_envs, np.nan))[index] = float(value)
            rewards[index] = reward if isinstance(reward, float) else self._as_reward(reward)
            self._store(index, observation, info, terminated or truncated)
            if info_codec and infos is not None:
                infos[index] = info_codec.encode(info)
        observed = self._observed()
        return Step(observed, observed, rewards, *ends, done, active, metrics, infos)

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        return [attributes.call(env, name, *args, **kwargs)[0] for env in self._envs]

    def set_attr(self, name: str, value: Any) -> None:
        for env in self._envs:
            attributes.set_attr(env, name, copy_arguments(value))

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _store(self, index: int, observation: Any, info: dict[str, Any], has_ended: bool) -> None:
        is_encoded = self._codec.is_encoded(observation)
        self._observations[index] = observation if is_encoded else self._codec.encode(observation)
        if self._states is not None:
            self._states[index] = self._encode_for_critic(index, observation)
        if self._masks is not None:
            self._masks[index] = self._encode_mask(info.get(MASK_KEY), has_ended)
        elif MASK_KEY in info and self._interface.refuses_late_mask:
            raise self._error(LATE_MASK)

    def _encode_for_critic(self, index: int, observation: Any) -> np.ndarray:
        if not self._interface.team:
            return self._state_codec.encode(observation)
        with prefix_errors(f"{self._interface.name}: state()"):
            return self._envs[index].unwrapped.critic_observation(self._state_codec)

    def _encode_mask(self, mask: Any, has_ended: bool) -> np.ndarray:
        if mask is None and not has_ended:
            raise self._error(MISSING_MASK)
        try:
            return (
                self._actions.exists if mask is None else self._actions.encode_mask(mask, has_ended)
            )
        except InputError as error:
            raise self._error(str(error)) from None

    def _observed(self) -> Observed:
        masks = None if self._masks is None else self._masks.copy()
        states = None if self._states is None else self._states.copy()
        return Observed(self._observations.copy(), masks, states)

    def _as_reward(self, reward: Any) -> np.ndarray:
        try:
            return np.asarray(reward, dtype=np.float64).reshape(self._interface.reward_shape)
        except (TypeError, ValueError):
            raise self._error(
                f"the reward {reward!r} is neither one number nor a member of its reward_space"
            ) from None

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self._interface.name}: {cause}")
