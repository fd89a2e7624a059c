"""Vector environments, of NumPy arrays or torch tensors, in any of the three reset modes."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from lightning_utilities import apply_to_collection
from torch import Tensor

from lightning_rl.envs import attributes
from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters.building import BuiltEnv
from lightning_rl.envs.adapters.conventions import BAD_RESET, BAD_STEP
from lightning_rl.envs.adapters.observing import Observer
from lightning_rl.envs.adapters.reading import NUMBERS, BatchReader
from lightning_rl.envs.arrays import (
    Array,
    convert,
    like,
    may_hold_any,
    namespace,
    select,
    to_numpy,
)
from lightning_rl.envs.batched import BatchedEnv, NotRestored, Observed, Step
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.goals.layout import SUCCESS, has_goals
from lightning_rl.envs.info_keys import BatchedInfoMetrics
from lightning_rl.envs.masks import MaskSource, find_mask
from lightning_rl.envs.rewards import own_reward_weights
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.timeouts import call_within
from lightning_rl.errors import InputError, SettingError

logger = logging.getLogger(__name__)

_FINAL_KEYS = ("final_obs", "final_observation")  # Gymnasium's and ManiSkill's
_NO_ACTION = "action_mask allows no action, and the episode goes on"
_NOT_NEXT_STEP = (
    "it declares no autoreset_mode, and the step after an ending gave a reward or another ending, "
    "so it does not follow Gymnasium's default; set metadata['autoreset_mode']"
)


class VectorEnvs(BatchedEnv):
    """A vector env as a `BatchedEnv`. With autoreset disabled, each step waits for its device."""

    def __init__(
        self, built: BuiltEnv, config: EnvConfig, with_critic: bool = True, warns: bool = True
    ) -> None:
        self.env, self.num_envs = built.env, built.num_envs
        self.reward_shape: tuple[int, ...] | None = None  # the env's own, from its first step
        self._built, self._config, self._warns = built, config, warns
        self._mode = built.conventions.declared_mode
        self._actions = ActionCodec.of(built.conventions.action_space)
        self._reader = BatchReader(self.num_envs)
        self._observer = Observer(self._reader, built.conventions, config, with_critic)
        self._call = partial(call_within, config.step_timeout, config.name)
        self._weights: Array | None = None
        self._schedule = attributes.Schedule(self.env, config.schedule)
        success = [SUCCESS] if has_goals(built.conventions.observation_space) else []
        self._info = BatchedInfoMetrics(config.info_keys, self._reader, success)
        self._mask_source: MaskSource | None = None
        self._faults: dict[str, Array] = {}
        self._guessed: Array | None = None  # whether a truncated episode had no final observation
        is_ours_to_cut = self._mode == AutoresetMode.DISABLED and not built.has_time_limit
        self._limit = config.max_episode_steps if is_ours_to_cut else None

    def reset(self, seed: int, indices: Sequence[int]) -> Observed:
        own_seed = derive_seed(seed, "vector env", indices[0])
        try:
            observed = self._observer.start(*self._reset(seed=own_seed), own_seed)
            self._built.check_device(observed.observation)
            # The envs whose next step only resets them, and the steps of each one's episode.
            self._resetting: Array | None = None
            self._ages = like(np.zeros(self.num_envs, np.int64), observed.observation)
            self._observed = self._check_mask(observed)
        except InputError as error:
            raise self._named(error) from None
        return observed

    def reset_members(self, **arguments: Any) -> Observed:
        """What the env shows after its own `reset`, which may have a `reset_mask`."""
        return self._observer.read(*self._reset(**arguments))

    def _reset(self, **arguments: Any) -> tuple[Any, Mapping[str, Any]]:
        result = self._call(self.env.reset, **arguments)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise InputError(BAD_RESET)
        if "options" not in arguments and self._config.use_action_mask:
            self._mask_source = find_mask(self.env, *result, self._actions.space)
        return result[0], self._with_mask(*result)

    def _with_mask(self, observation: Any, info: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._mask_source is None:
            return info
        return {**info, "action_mask": self._mask_source.read(self.env, observation, info)}

    def step(self, actions: Array, active: Array | None = None) -> Step:
        try:
            step = self._step(self._call(self.env.step, self._actions.decode(actions)), active)
            self._observed = self._check_mask(step.observed)
        except InputError as error:
            raise self._named(error) from None
        return step

    def _step(self, result: Any, active: Array | None) -> Step:
        if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], Mapping)):
            raise InputError(BAD_STEP)
        observation, reward, terminated, truncated, info = result
        info = self._with_mask(observation, info)
        reward = self._reward(reward)
        terminated = self._reader.flags("terminated", terminated)
        truncated = self._reader.flags("truncated", truncated)
        if self._limit:
            self._ages = self._ages + 1
            truncated |= self._ages >= self._limit
        done, valid = terminated | truncated, None
        if self._built.conventions.may_skip_steps:
            valid = self._skip_resets(reward, done)
            done &= valid

        final_key = next((key for key in _FINAL_KEYS if info.get(key) is not None), None)
        final_info = info.get("final_info")
        final_info = final_info if isinstance(final_info, Mapping) else {}
        given = final_info.get("episode_metrics", info.get("episode_metrics"))
        metrics = {} if given is None else self._reader.metrics(given)
        if self._info.keys:
            metrics |= self._info.step(info, final_info, done)
        if self._mode == AutoresetMode.DISABLED:
            observed, final = self._reset_ended(observation, info, done)
        elif final_key:
            if self._mode == AutoresetMode.NEXT_STEP:
                raise InputError(
                    f"info has '{final_key}', as after a same-step reset, but its autoreset_mode "
                    "is NEXT_STEP"
                )
            observed = self._observer.read(observation, info)
            if self._mask_source:
                mask = self._mask_source.read_final(info[final_key], final_info)
                final_info = {**final_info, "action_mask": mask}
            last = self._observer.read_final(final_key, info[final_key], final_info, done)
            final, self._resetting = _select(done, last, observed), None
        elif self._mode == AutoresetMode.SAME_STEP:
            observed = self._observer.read(observation, info)
            final = self._guess_final(observed, done, truncated)
        else:
            observed = final = self._observer.read(observation, info, ended=done)
            self._resetting = done
            if self._warns and self._mode is None and done.any():
                self._warns = False
                logger.warning(
                    "%s declares no autoreset_mode and gave no final observation, so it is taken "
                    "to reset on the next step; set metadata['autoreset_mode'] to be sure",
                    self._config.name,
                )

        if active is not None:
            valid = active if valid is None else valid & active
        if valid is not None:
            reward = select(valid, reward, 0)
            terminated, truncated, done = terminated & valid, truncated & valid, done & valid
        ended = done if may_hold_any(done) else None
        return Step(observed, final, reward, terminated, truncated, ended, valid, metrics)

    def _reward(self, given: Any) -> Array:
        if self.reward_shape is None:
            is_vector = self._built.conventions.has_reward_space and getattr(given, "ndim", 0) == 2
            objectives = math.prod(given.shape) // self.num_envs if is_vector else 1
            self.reward_shape = (objectives,) if objectives > 1 else ()
            if self._config.reward:
                weights = own_reward_weights(self._config.reward, self.reward_shape)
                self._weights = like(weights, self._reader.example)
        reward = convert(
            self._reader.check("reward", given, self.reward_shape, NUMBERS), np.float64
        )
        if self._weights is None:
            return reward
        return reward.reshape(self.num_envs, -1) @ self._weights

    def _skip_resets(self, reward: Array, done: Array) -> Array:
        """Which envs took a real step, and did not only reset after their last one."""
        if self._resetting is None:
            return namespace(done).ones_like(done)
        if self._mode is None:
            is_paid = (reward.reshape(self.num_envs, -1) != 0).any(1)
            self._note(_NOT_NEXT_STEP, self._resetting & (done | is_paid))
        return ~self._resetting

    def _reset_ended(self, observation: Any, info: Any, done: Array) -> tuple[Observed, Observed]:
        final = self._observer.read(observation, info, ended=done)
        if not done.any():
            return final, final
        self._ages = select(done, 0, self._ages)
        fresh = self.reset_members(options={"reset_mask": convert(done, bool)})
        return _select(done, fresh, final), final

    def _guess_final(self, observed: Observed, done: Array, truncated: Array) -> Observed:
        """With no final observation, the last one that the episode showed stands in for it."""
        if not may_hold_any(done):
            return observed
        if self._warns:
            self._guessed = truncated if self._guessed is None else self._guessed | truncated
        return _select(done, self._observed, observed)

    def _check_mask(self, observed: Observed) -> Observed:
        if observed.action_mask is not None:
            self._note(_NO_ACTION, ~observed.action_mask.any(2).all(1))
        return observed

    def _note(self, fault: str, envs: Array) -> None:
        """Report a fault of these envs: at once on the host, and otherwise after the rollout."""
        self._faults[fault] = self._faults[fault] | envs if fault in self._faults else envs
        if isinstance(envs, np.ndarray):
            self._raise_faults()

    def _raise_faults(self) -> None:
        while self._faults:
            fault, envs = self._faults.popitem()
            if envs.any():
                raise InputError(f"in env {to_numpy(envs).argmax()}, {fault}")

    def set_step(self, env_steps: int) -> None:
        self._schedule.move_to(env_steps)  # its members share their attributes

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        return attributes.call(self.env, name, *args, **kwargs)

    def set_attr(self, name: str, value: Any) -> None:
        attributes.check_unscheduled(name, self._config.schedule)
        attributes.set_attr(self.env, name, value)

    def review(self) -> None:
        try:
            self._raise_faults()
        except InputError as error:
            raise self._named(error) from None
        guessed, self._guessed = self._guessed, None
        if guessed is not None and guessed.any():
            self._warns = False
            logger.warning(
                "%s gives no final observation, so a time limit bootstraps from the observation "
                "before it; info['final_obs'] would make that exact",
                self._config.name,
            )

    def _named(self, error: InputError) -> InputError:
        if isinstance(error, SettingError):
            return error
        return InputError(f"{self._config.name}: {error}")

    @property
    def can_be_saved(self) -> bool:
        save = getattr(type(self.env), "state_dict", None)
        # The method that a module inherits would leave out whatever is not a registered buffer.
        has_own = save not in (None, torch.nn.Module.state_dict)
        return has_own and hasattr(self.env, "load_state_dict")

    def state_dict(self) -> dict[str, Any]:
        if not self.can_be_saved:
            return {}
        own = (self._observed, self._resetting, self._ages)
        observed, resetting, ages = apply_to_collection(own, (np.ndarray, Tensor), _cpu_copy)
        return {
            "env": apply_to_collection(self.env.state_dict(), Tensor, _cpu_copy),
            "observed": list(observed),
            "resetting": resetting,
            "ages": ages,
            "noise": self._observer.state_dict(),
        }

    def restore(self, saved: dict[str, Any]) -> Observed:
        if not self.can_be_saved:
            raise NotRestored("it has no state_dict() and load_state_dict()")
        if "env" not in saved:
            raise NotRestored("the checkpoint has no state for it")
        if [x is None for x in saved["observed"]] != [x is None for x in self._observed]:
            raise NotRestored("it now shows other fields")
        self.env.load_state_dict(saved["env"])
        self._observer.load_state_dict(saved["noise"])
        observed, self._resetting, self._ages = apply_to_collection(
            (saved["observed"], saved["resetting"], saved["ages"]),
            Tensor,
            lambda tensor: like(tensor.numpy(), self._reader.example),
        )
        self._observed = Observed(*observed)
        return self._observed

    def set_aside(self) -> None:
        """Leave an env that allows one instance alive for its next user, in place of `close`."""
        self._built.users -= 1

    def close(self) -> None:
        self._built.release()


def _select(rows: Array, chosen: Observed, other: Observed) -> Observed:
    pairs = zip(chosen, other, strict=True)
    return Observed._make(None if x is None else select(rows, x, y) for x, y in pairs)


def _cpu_copy(array: Array) -> Tensor:
    return torch.as_tensor(array).detach().to("cpu", copy=True)
