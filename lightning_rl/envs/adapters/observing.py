"""From a vector env's observations and `info` to what the actor and the critic are shown."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.adapters.conventions import CRITIC_GROUP, Conventions
from lightning_rl.envs.adapters.reading import BatchReader
from lightning_rl.envs.arrays import Array, namespace, to_numpy
from lightning_rl.envs.batched import Observed
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.masks import LATE_MASK, LOST_MASK
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError


class Observer:
    """Splits observations into their groups, adds `env.observation_noise`, and reads masks."""

    def __init__(
        self, reader: BatchReader, conventions: Conventions, config: EnvConfig, with_critic: bool
    ) -> None:
        self._reader, self._config = reader, config
        self._actions = ActionCodec.of(conventions.action_space)
        self._groups = [(conventions.actor_group, ObservationCodec(conventions.observation_space))]
        if with_critic and conventions.critic_space is not None:
            self._groups.append((CRITIC_GROUP, ObservationCodec(conventions.critic_space)))
        self._has_mask = False
        self._generator: torch.Generator | None = None  # of the observation noise

    def start(self, observation: Any, info: Mapping[str, Any], seed: int) -> Observed:
        """Read what `reset` returned."""
        self._has_mask = self._config.use_action_mask and "action_mask" in info
        actor, critic = self._encode("observation", observation)
        if self._config.observation_noise:
            seed = derive_seed(seed, "observation noise")
            self._generator = torch.Generator(actor.device).manual_seed(seed)
        mask = self._mask(info, None)
        if mask is not None:  # this refuses values that would be read the wrong way
            self._actions.encode_mask(_first_row(info["action_mask"]))
        return Observed(self._noisy(actor), mask, critic)

    def read(self, observation: Any, info: Mapping[str, Any], ended: Array = None) -> Observed:
        """The envs that have `ended` need not allow any action."""
        actor, critic = self._encode("observation", observation)
        return Observed(self._noisy(actor), self._mask(info, ended), critic)

    def read_final(self, key: str, final: Any, info: Mapping[str, Any], done: Array) -> Observed:
        """The observations that a same-step reset replaced; only the rows that are `done` count."""
        if self._reader.holds_objects(final):
            actor, critic = self._encode_each(final, done)
        else:
            actor, critic = self._encode(f"info[{key!r}]", final)
        return Observed(self._noisy(actor), self._mask(info, done), critic)

    def _encode(self, field: str, observation: Any) -> list[Array]:
        encoded = [
            self._reader.observation(
                field + (f"[{group!r}]" if group else ""), _group(field, observation, group), codec
            )
            for group, codec in self._groups
        ]
        return [*encoded, None][:2]

    def _encode_each(self, observations: np.ndarray, done: np.ndarray) -> list[Array]:
        """Gymnasium's own vector envs give an object for each env that ended."""
        encoded = []
        for group, codec in self._groups:
            encoded.append(np.zeros((len(done), *codec.shape), codec.dtype))
            for env in done.nonzero()[0]:
                encoded[-1][env] = codec.encode(_group("final_obs", observations[env], group))
        return [*encoded, None][:2]

    def _noisy(self, observation: Array) -> Array:
        if (generator := self._generator) is None:
            return observation
        noise = torch.randn(observation.shape, generator=generator, device=generator.device)
        noise *= self._config.observation_noise
        return observation + (noise.numpy() if isinstance(observation, np.ndarray) else noise)

    def _mask(self, info: Mapping[str, Any], ended: Array | None) -> Array | None:
        given = info.get("action_mask")
        if not self._has_mask:
            if given is not None and self._config.use_action_mask:
                raise InputError(LATE_MASK)
            return None
        everything = self._reader.choices(self._actions)
        if given is not None:
            mask = self._reader.mask("info['action_mask']", given, self._actions)
        elif ended is not None:  # an env that goes on without one is reported as allowing nothing
            mask = everything & namespace(ended).zeros_like(ended)[:, None, None]
        else:
            raise InputError(LOST_MASK)
        if ended is None:
            return mask
        # A target may still take a maximum over the actions where an episode ended.
        return mask | (everything & (ended[:, None] & ~mask.any(2))[..., None])

    def state_dict(self) -> dict[str, Any]:
        return {} if self._generator is None else {"state": self._generator.get_state()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if self._generator is not None and saved:
            self._generator.set_state(saved["state"])


def _group(field: str, observation: Any, group: str | None) -> Any:
    if group is None:
        return observation
    if isinstance(observation, np.ndarray | torch.Tensor) or group not in observation:
        raise InputError(f"{field}[{group!r}] is missing, though its space has it")
    return observation[group]


def _first_row(mask: Any) -> Any:
    if isinstance(mask, tuple | list):
        return [_first_row(part) for part in mask]
    return to_numpy(mask[:1])[0]
