"""Vector environments, of NumPy arrays or torch tensors, in any of the three autoreset modes."""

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
from lightning_rl.envs.adapters.conventions import BAD_STEP, unpack_reset
from lightning_rl.envs.adapters.vector_reader import NUMBERS, VectorReader
from lightning_rl.envs.arrays import Array, convert, like, may_hold_any, namespace, select, to_numpy
from lightning_rl.envs.batched import BatchedEnv, NotRestored, Observed, Step
from lightning_rl.envs.carried_state import VectorCarriedState, arguments_checksum, has_state_dict
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.episode_metrics import SUCCESS, BatchedInfoMetrics
from lightning_rl.envs.goals.layout import has_goals
from lightning_rl.envs.rewards import reward_weights
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.envs.wrappers import call_with_timeout
from lightning_rl.errors import InputError, prefix_errors

logger = logging.getLogger(__name__)

_FINAL_KEYS = ("final_obs", "final_observation")  # Gymnasium's and ManiSkill's
_NO_ACTION = "action_mask allows no action, and the episode goes on"
_NOT_NEXT_STEP = (
    "it declares no autoreset_mode, and the step after an ending gave a reward or another ending, "
    "so it does not follow Gymnasium's default; set metadata['autoreset_mode']"
)


class VectorEnvs(BatchedEnv):
    """A vector env as a `BatchedEnv`.

    A step reads nothing from the env's device, unless its autoreset is disabled.

    Args:
        built: The vector env, which `close` releases.
        config: The `env` section, for its reward, noise, masks, schedule and limits.
        with_critic: Whether to read the critic's observation group, if the env has one.
        warns: Whether to warn once if the autoreset mode or a final observation must be guessed.
        is_saved: Whether it may be saved in a checkpoint.
    """

    def __init__(
        self,
        built: BuiltEnv,
        config: EnvConfig,
        with_critic: bool = True,
        warns: bool = True,
        is_saved: bool = False,
    ) -> None:
        self.env, self.num_envs = built.env, built.num_envs
        self._built, self._config, self._warns = built, config, warns
        # A simulator that allows one instance keeps its state outside Python.
        self._carries = is_saved and not (self.can_be_saved or built.conventions.is_single_instance)
        self._carried: VectorCarriedState | None = None
        self._mode = built.conventions.autoreset_mode
        self._actions = ActionCodec.of(built.conventions.action_space)
        self._reader = VectorReader(built, config, with_critic)
        self._timed = partial(call_with_timeout, config.step_timeout, config.name)
        self._schedule = attributes.Schedule(self.env, config.schedule)
        success = [SUCCESS] if has_goals(built.conventions.observation_space) else []
        read_info = partial(self._reader.metrics, "info")
        self._info_metrics = BatchedInfoMetrics(config.info_keys, success, read_info)
        self._reward_shape: tuple[int, ...] | None = None  # the env's own, from its first step
        self._reward_weights: Array | None = None
        self._faults: dict[str, Array] = {}  # for each error message, the envs that it applies to
        self._lacked_final: Array | None = None  # envs truncated without a final observation
        applies_limit = self._mode == AutoresetMode.DISABLED and not built.has_time_limit
        self._time_limit = config.max_episode_steps if applies_limit else None

    def reset(self, seed: int, indices: Sequence[int]) -> Observed:
        seed = derive_seed(seed, "vector env", indices[0])
        with prefix_errors(self._config.name):
            result = unpack_reset(self._timed(self.env.reset, seed=seed))
            observed = self._reader.read_first(*result, seed)
            self._built.check_device(observed.observation)
            self._resetting: Array | None = None  # the envs whose next step only resets them
            self._episode_steps = like(np.zeros(self.num_envs, np.int64), observed.observation)
            self._set_observed(observed)
        if self._carries and not self._carried:
            self._carried = VectorCarriedState(self.env, self._config)
        return observed

    def reset_members(self, **arguments: Any) -> Observed:
        """Call the env's own `reset` with these arguments, which may hold a `reset_mask`."""
        return self._reader.read(*unpack_reset(self._timed(self.env.reset, **arguments)))

    def step(self, actions: Array, active: Array | None = None) -> Step:
        with prefix_errors(self._config.name):
            step = self._read_step(
                self._timed(self.env.step, self._actions.decode_batched(actions)), active
            )
            self._set_observed(step.observed)
        return step

    def _read_step(self, result: Any, active: Array | None) -> Step:
        if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], Mapping)):
            raise InputError(BAD_STEP)
        observation, reward, terminated, truncated, info = result
        terminated = self._reader.flags("terminated", terminated)
        truncated = self._reader.flags("truncated", truncated)
        if self._time_limit:
            self._episode_steps = self._episode_steps + 1
            truncated |= self._episode_steps >= self._time_limit
        done, valid = terminated | truncated, None
        final_info = info.get("final_info")
        final_info = final_info if isinstance(final_info, Mapping) else {}
        reward = self._read_reward(reward, info, final_info, done)
        if self._built.conventions.has_reset_steps:
            valid = self._took_real_step(reward, done)
            done &= valid

        given = final_info.get("episode_metrics", info.get("episode_metrics"))
        metrics = {} if given is None else self._reader.metrics("info['episode_metrics']", given)
        if self._info_metrics.keys:
            metrics |= self._info_metrics.step(info, final_info, done)
        observed, final = self._read_observations(observation, info, final_info, done, truncated)

        if active is not None:
            valid = active if valid is None else valid & active
        if valid is not None:
            reward = select(valid, reward, 0)
            terminated, truncated, done = terminated & valid, truncated & valid, done & valid
        ended = done if may_hold_any(done) else None
        return Step(observed, final, reward, terminated, truncated, ended, valid, metrics)

    def _read_observations(
        self,
        observation: Any,
        info: Mapping[str, Any],
        final_info: Mapping[str, Any],
        done: Array,
        truncated: Array,
    ) -> tuple[Observed, Observed]:
        """What to act on next and what the step led to, by the env's autoreset mode."""
        if self._mode == AutoresetMode.DISABLED:
            final = self._reader.read(observation, info, ended=done)
            if not done.any():
                return final, final
            self._episode_steps = select(done, 0, self._episode_steps)
            first = self.reset_members(options={"reset_mask": convert(done, bool)})
            return _select(done, first, final), final

        final_key = next((key for key in _FINAL_KEYS if info.get(key) is not None), None)
        if final_key:
            if self._mode == AutoresetMode.NEXT_STEP:
                raise InputError(
                    f"info has '{final_key}', as after a same-step reset, but its autoreset_mode "
                    "is NEXT_STEP"
                )
            self._resetting, self._warns = None, False  # nothing is left to guess
            observed = self._reader.read(observation, info)
            final = self._reader.read_final(final_key, info[final_key], final_info, done)
            return observed, _select(done, final, observed)

        if self._mode == AutoresetMode.SAME_STEP:
            observed = self._reader.read(observation, info)
            if not may_hold_any(done):
                return observed, observed
            if self._warns:
                before = self._lacked_final
                self._lacked_final = truncated if before is None else before | truncated
            # The episode's previous observation takes the place of the missing final one.
            return observed, _select(done, self._observed, observed)

        self._resetting = done
        if self._warns and self._mode is None and done.any():
            self._warn(
                "%s declares no autoreset_mode and gave no final observation, so it is taken to "
                "reset on the next step; set metadata['autoreset_mode'] to be sure"
            )
        observed = self._reader.read(observation, info, ended=done)
        return observed, observed

    def _read_reward(
        self, given: Any, info: Mapping[str, Any], final_info: Mapping[str, Any], done: Array
    ) -> Array:
        if self._reward_shape is None:
            is_vector = self._built.conventions.has_reward_space and getattr(given, "ndim", 0) == 2
            objectives = math.prod(given.shape) // self.num_envs if is_vector else 1
            self._reward_shape = (objectives,) if objectives > 1 else ()
            if self._config.reward:
                self._reward_keys, weights = reward_weights(
                    self._config.reward, self._reward_shape, {**info, **final_info}
                )
                self._reward_weights = like(weights, self._reader.example)
        checked = self._reader.check("reward", given, self._reward_shape, NUMBERS)
        reward = convert(checked, np.float64)
        if self._reward_weights is None:
            return reward
        terms = [reward.reshape(self.num_envs, -1)]
        for key in self._reward_keys:
            value = self._info_term(key, info)
            if final_info:  # then `info` is already of the next episode, where one has ended
                value = select(done, self._info_term(key, final_info), value)
            terms.append(value[:, None])
        return namespace(reward).concat(terms, axis=1) @ self._reward_weights

    def _info_term(self, key: str, info: Mapping[str, Any]) -> Array:
        """Each env's `info[key]`. It is zero where an env gave none, as after a reset."""
        given = self._reader.metrics("info", {x: info[x] for x in (key, f"_{key}") if x in info})
        if key not in given:
            return convert(
                namespace(self._episode_steps).zeros_like(self._episode_steps), np.float64
            )
        is_given = info.get(f"_{key}")
        return given[key] if is_given is None else select(is_given, given[key], 0)

    def _took_real_step(self, reward: Array, done: Array) -> Array:
        """False for the envs whose step only reset them."""
        if self._resetting is None:
            return namespace(done).ones_like(done)
        if self._mode is None:
            has_reward = (reward.reshape(self.num_envs, -1) != 0).any(1)
            self._add_fault(_NOT_NEXT_STEP, self._resetting & (done | has_reward))
        return ~self._resetting

    def _set_observed(self, observed: Observed) -> None:
        if observed.action_mask is not None:
            self._add_fault(_NO_ACTION, ~observed.action_mask.any(2).all(1))
        self._observed = observed

    def _add_fault(self, fault: str, envs: Array) -> None:
        """Raise for these envs: at once for NumPy arrays, and after the rollout for tensors."""
        self._faults[fault] = self._faults[fault] | envs if fault in self._faults else envs
        if isinstance(envs, np.ndarray):
            self._raise_faults()

    def _raise_faults(self) -> None:
        while self._faults:
            fault, envs = self._faults.popitem()
            if envs.any():
                raise InputError(f"in env {to_numpy(envs).argmax()}, {fault}")

    def run_deferred_checks(self) -> None:
        with prefix_errors(self._config.name):
            self._raise_faults()
        lacked_final, self._lacked_final = self._lacked_final, None
        if lacked_final is not None and lacked_final.any():
            self._warn(
                "%s gives no final observation, so a time limit bootstraps from the observation "
                "before it; info['final_obs'] would make that exact"
            )

    def _warn(self, message: str) -> None:
        self._warns = False
        logger.warning(message, self._config.name)

    def set_step(self, env_steps: int) -> None:
        self._schedule.move_to(env_steps)  # its members share their attributes

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        return attributes.call(self.env, name, *args, **kwargs)

    def set_attr(self, name: str, value: Any) -> None:
        attributes.check_unscheduled(name, self._config.schedule)
        attributes.set_attr(self.env, name, value)

    @property
    def can_be_saved(self) -> bool:
        """Whether the env defines both `state_dict` and `load_state_dict`."""
        return has_state_dict(self.env)

    def state_dict(self) -> dict[str, Any]:
        if self._carried:
            arguments = arguments_checksum(self._config)
            return {"carried": self._carried.record(), "arguments": arguments}
        if not self.can_be_saved:
            return {}
        generator = self._reader.noise_generator
        ours = {
            "observed": list(self._observed),
            "resetting": self._resetting,
            "ages": self._episode_steps,
            "noise": {} if generator is None else {"state": generator.get_state()},
        }
        return {
            "env": apply_to_collection(self.env.state_dict(), Tensor, _cpu_copy),
            **apply_to_collection(ours, (np.ndarray, Tensor), _cpu_copy),
        }

    def restore_carried(self, states: Sequence[dict[str, Any]]) -> None:
        saved = states[0]
        fits = "actions" not in saved and len(saved["lengths"]) == self.num_envs
        if self._carried and "carried" in saved and fits:
            is_edited = saved["arguments"] != arguments_checksum(self._config)
            self._carried.load(saved["carried"], is_edited)

    def restore(self, saved: dict[str, Any]) -> Observed:
        if not self.can_be_saved:
            raise NotRestored("it has no state_dict() and load_state_dict()")
        if "env" not in saved:
            raise NotRestored("the checkpoint has no state for it")
        if [x is None for x in saved["observed"]] != [x is None for x in self._observed]:
            raise NotRestored("it has gained or lost an action mask or a critic observation")
        self.env.load_state_dict(saved["env"])
        if self._reader.noise_generator is not None and saved["noise"]:
            self._reader.noise_generator.set_state(saved["noise"]["state"])
        observed, self._resetting, self._episode_steps = apply_to_collection(
            (saved["observed"], saved["resetting"], saved["ages"]),
            Tensor,
            lambda tensor: like(tensor.numpy(), self._reader.example),
        )
        self._observed = Observed._make(
            None if now is None else convert(x, to_numpy(now[:0]).dtype)
            for x, now in zip(observed, self._observed, strict=True)
        )
        return self._observed

    def release_without_closing(self) -> None:
        """In place of `close`, leave an env that allows one instance open for its next user."""
        self._built.release(keep_open=True)

    def close(self) -> None:
        if self._carried:
            self._carried.fetch()  # the run may be saved after its workers have ended
        self._built.release()


def _select(rows: Array, chosen: Observed, other: Observed) -> Observed:
    pairs = zip(chosen, other, strict=True)
    return Observed._make(None if x is None else select(rows, x, y) for x, y in pairs)


def _cpu_copy(array: Array) -> Tensor:
    return torch.as_tensor(array).detach().to("cpu", copy=True)
