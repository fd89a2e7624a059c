"""Reading a local Minari dataset. Nothing is ever downloaded."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from gymnasium import spaces
from lightning_utilities import apply_to_collection

from lightning_rl import trust
from lightning_rl.data.datasets.arrays import encode_actions, encode_observations, finite
from lightning_rl.data.datasets.config import DatasetConfig
from lightning_rl.data.datasets.dataset import Dataset
from lightning_rl.data.datasets.provenance import OWN_KEY, check_spec_imports, recorded_env
from lightning_rl.data.memory import memory_limit
from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.atari import is_atari
from lightning_rl.envs.config import NO_ENV, EnvConfig
from lightning_rl.envs.factory import find_env
from lightning_rl.envs.interface import EnvInterface, match_agent_spaces
from lightning_rl.envs.masks import find_mask
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.observed_space import actor_and_critic_spaces
from lightning_rl.envs.pixels import find_frames, stack_frames
from lightning_rl.errors import InputError, require_extra
from lightning_rl.files import user_path

if TYPE_CHECKING:
    from minari import EpisodeData

logger = logging.getLogger(__name__)

_ROUNDING = 1e-4  # how far an encoded action may exceed its bound without a warning


class StoredDataset:
    """An opened Minari dataset. Its episodes stay on disk until `read` is called.

    Args:
        config: The `dataset` section.

    Raises:
        SettingError: If the dataset is missing, empty or damaged.
    """

    def __init__(self, config: DatasetConfig) -> None:
        require_extra("minari", "minari", "a dataset")
        from minari import MinariDataset

        self.config, folder = config, _find(config)
        with self._naming_errors():
            metadata = json.loads((folder / "metadata.json").read_bytes())
            if not {"observation_space", "action_space"} <= metadata.keys():
                check_spec_imports(metadata["env_spec"])  # Minari will build it for its spaces
            self._minari = MinariDataset(folder)
        if not (self._minari.total_episodes and self._minari.total_steps):
            raise config.error("is empty")
        self.observation_space = self._minari.observation_space
        self.action_space = self._minari.action_space
        self._show: Callable[[Any], Any] = lambda observations: observations

    def observing(self, env: EnvConfig) -> Self:
        """Show the observations as `env.observation_keys` and `env.pixels` show an env's."""
        whole, pixels = self._minari.observation_space, env.pixels
        if pixels and whole.shape == pixels.shape:
            return self  # they were recorded behind the pipeline
        if pixels:
            if pixels.skip > 1 and self.has_every_frame(env):
                message = "the dataset %s has one frame a step, and env.pixels.skip is %d; set 1"
                logger.warning(message, self.config.path, pixels.skip)
            require_extra("atari", "cv2", "env.pixels")
            path, _ = find_frames(whole, env.observation_keys)
            self.observation_space = spaces.Box(0, 255, pixels.shape, np.uint8)
            self._show = lambda x: stack_frames(reduce(getitem, path, x), pixels)
        else:
            self.observation_space, _ = actor_and_critic_spaces(whole, env)
        return self

    def has_every_frame(self, env: EnvConfig) -> bool:
        """Whether its steps are single frames, to `env.pixels`. Atari's emulator skips its own."""
        is_raw = env.pixels is not None and self._minari.observation_space.shape != env.pixels.shape
        return is_raw and env.id != NO_ENV and not is_atari(find_env(env))

    def env(self, with_wrappers: bool = True) -> dict[str, Any] | None:
        """The `env` section under which it was collected, if it records one. See `trusted`."""
        return recorded_env(self._minari, with_wrappers)

    def trusted(self) -> AbstractContextManager[None]:
        """A block in which to read and build its env, importing only what the dataset may name."""
        return trust.reading(self._minari.storage.metadata.get(OWN_KEY))

    def check_spaces(self, env: EnvInterface, advice: str = "") -> None:
        """Raise `SettingError`, ending in `advice`, unless the dataset's spaces match the env's."""
        if env.team:
            raise self.config.error(f"holds one agent, and {env.name} is a multi-agent env")
        with self._naming_errors():
            ObservationCodec(self.observation_space)
        try:
            by_name = replace(env, is_batched=False)  # so the parts' order does not matter
            match_agent_spaces(by_name, self.observation_space, self.action_space)
        except InputError:
            raise self.config.error(
                f"has observations in {self.observation_space} and actions in {self.action_space}, "
                f"but {env.name} has {env.observation_space} and {env.action_space}{advice}"
            ) from None

    def read(self, observation_space: spaces.Space, with_masks: bool) -> Dataset:
        """Load and encode every step.

        Args:
            observation_space: The policy's. It may have the dataset's parts in another order.
            with_masks: Whether to load action masks, if every episode has them.

        Returns:
            The dataset, in main memory.
        """
        with self._naming_errors():
            codecs = ObservationCodec(observation_space), ActionCodec.of(self.action_space)
            steps, episodes = self._minari.total_steps, self._minari.total_episodes
            observation = _allocate(steps + episodes, codecs[0])
        parts, first = [], 0
        stored = self._minari.iterate_episodes()
        for number in range(episodes):
            with self._naming_errors(f"in episode {number}, "):
                episode = next(stored)
                part = _encode_steps(episode, codecs[1], with_masks)
                shown, count = self._show(episode.observations), len(part["action"]) + 1
                encoded = encode_observations(codecs[0], shown, count)
                observation[first : first + len(encoded)] = encoded
            parts.append(part | {"row": first + np.arange(len(encoded) - 1)})
            first += len(encoded)
        with self._naming_errors():
            if first != len(observation):
                raise InputError(f"it holds {first - episodes:,} of its {steps:,} steps")
            names = set.intersection(*map(set, parts))  # masks count only if every episode has them
            arrays = {name: np.concatenate([part[name] for part in parts]) for name in names}
        for _, leaf, columns in codecs[1].leaves():
            self._clip(arrays["action"][:, columns], leaf)
        tensors: Any = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return Dataset(torch.from_numpy(observation), **{"action_mask": None} | tensors)

    def _clip(self, action: np.ndarray, codec: ActionCodec) -> None:
        """Clip actions to their bounds in place: datasets often hold unclipped Gaussian samples."""
        space = codec.space
        if not isinstance(space, spaces.Box):
            return
        scale = np.where(codec.scale, codec.scale, 1)
        low, high = ((bound.ravel() - codec.offset) / scale for bound in (space.low, space.high))
        count = ((action < low - _ROUNDING) | (action > high + _ROUNDING)).any(1).sum()
        if count:
            message = "%d actions of the dataset %s lie outside %s, and are clipped to it"
            logger.warning(message, count, self.config.path, space)
        action[:] = action.clip(low, high)

    @contextmanager
    def _naming_errors(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.config.error(f"cannot be used: {where}{error}") from None
        except Exception as error:  # Minari and its back ends raise every kind, assertions included
            cause = f"{type(error).__name__}: {error}"
            raise self.config.error(f"is damaged, or cannot be read: {where}{cause}") from None


def _find(config: DatasetConfig) -> Path:
    """Find the folder with the metadata. Minari's own look-up would create its store."""
    path = user_path(config.path)
    store = user_path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets")
    for folder in (path / "data", path, store / path / "data"):
        if os.path.isfile(folder / "metadata.json"):  # noqa: PTH113  # `Path`'s can raise
            return folder.absolute()
    if os.path.exists(path):  # noqa: PTH110
        raise config.error("is not a Minari dataset, which is a folder with data/metadata.json")
    raise config.error(
        f"does not exist, either as a folder or in {store}; make one with `collect`, or fetch a "
        "published one with `minari download`"
    )


def _allocate(rows: int, codec: ObservationCodec) -> np.ndarray:
    size, limit = rows * codec.size * codec.dtype().itemsize, memory_limit()
    if size > limit:
        raise InputError(
            f"its observations need {size / 1e9:,.1f} GB, and this machine has {limit / 1e9:,.1f}"
        )
    return np.empty((rows, *codec.shape), codec.dtype)


def _stored_masks(episode: "EpisodeData", actions: ActionCodec) -> Any:
    """Find an episode's action masks in its infos or its observations."""
    infos = episode.infos or {}
    source = find_mask(None, episode.observations, infos, actions.space)
    if source:
        return source.read(None, episode.observations, infos)
    return infos.get("action_mask")


def _encode_steps(
    episode: "EpisodeData", actions: ActionCodec, with_masks: bool
) -> dict[str, np.ndarray]:
    """An episode's fields of a `Dataset`, except its observations."""
    reward = finite(np.asarray(episode.rewards), "reward")
    count = len(reward)
    if not count:
        raise InputError("there are no steps")
    terminated = np.asarray(episode.terminations, bool).reshape(count)
    truncated = np.array(episode.truncations, bool).reshape(count)
    truncated[-1] |= ~terminated[-1]  # the recording stopped
    # Some recordings continue after an episode ends, and no return may cross that point.
    times = np.arange(count)
    starts = np.maximum.accumulate(times * np.roll(terminated | truncated, 1))
    fields = {
        "action": encode_actions(actions, episode.actions, count),
        "reward": reward.reshape(count) if reward.size == count else reward,
        "terminated": terminated,
        "truncated": truncated,
        "episode_step": times - starts,
    }
    stored = _stored_masks(episode, actions) if with_masks and actions.mask_size else None
    if isinstance(stored, Mapping):  # an array for each part
        stored = [apply_to_collection(stored, np.ndarray, getitem, t) for t in range(count + 1)]
    if stored is not None:
        if len(stored) != count + 1:
            raise InputError(
                f"there are {len(stored)} action masks for {count + 1} observations; "
                "env.use_action_mask=false ignores them"
            )
        masks = np.array([actions.encode_mask(stored[t], t == count) for t in range(count + 1)])
        # The recorded action must have a nonzero probability, even if the mask forbade it.
        choice = np.where(actions.in_flat_mask[:, 0], fields["action"], 0).astype(np.int64)
        np.put_along_axis(masks[:-1], choice[..., None], True, -1)
        fields["action_mask"] = masks
    return fields
