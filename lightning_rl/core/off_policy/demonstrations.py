"""A dataset as the first contents of a replay buffer."""

import math
from collections.abc import Iterator

import torch

from lightning_rl.core.ranks import Ranks
from lightning_rl.data.datasets.config import DatasetConfig
from lightning_rl.data.datasets.dataset import Dataset
from lightning_rl.data.datasets.minari_reader import StoredDataset
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface

_STEPS_AT_ONCE = 4096


def read_demonstrations(
    config: DatasetConfig, section: EnvConfig, env: EnvInterface, buffer_size: int
) -> Dataset:
    """The dataset, refused unless its steps can be stored beside those of `env`."""
    stored = StoredDataset(config).observing(section)
    stored.check_spaces(env)
    dataset = stored.read(env.observation_space, env.has_action_mask)
    if len(dataset) > buffer_size:
        raise config.error(
            f"has {len(dataset):,} steps, more than the replay buffer holds; raise "
            f"algorithm.buffer_size from {buffer_size:,}"
        )
    if dataset.reward.shape[1:] != env.reward_shape:
        counts = dataset.reward[0].numel(), math.prod(env.reward_shape)
        raise config.error(f"has {counts[0]} rewards a step, and {env.name} returns {counts[1]}")
    if env.has_action_mask and dataset.action_mask is None:
        raise config.error(
            f"has no action masks, which {env.name} gives and the targets need; "
            "env.use_action_mask=false does without"
        )
    if env.info_codec is not None:
        raise config.error(
            f"lacks the info that {env.name} needs to compute rewards for algorithm.her"
        )
    if env.critic_space is not None:
        raise config.error(f"lacks the observation that {env.name} gives to the critic")
    return dataset


def as_rollouts(dataset: Dataset, num_envs: int, ranks: Ranks) -> Iterator[Rollout]:
    """This rank's share, with the episodes cut into one stretch for each of all ranks' envs.

    The last stretch is filled up with the dataset's first steps.
    """
    length = math.ceil(len(dataset) / num_envs)
    steps = (torch.arange(num_envs * length) % len(dataset)).view(num_envs, length)
    steps = steps.chunk(ranks.size)[ranks.index].T
    for times in torch.arange(length).split(math.ceil(_STEPS_AT_ONCE / steps.shape[1])):
        rollout = dataset.rollout(steps[times].contiguous(), ranks.device)
        since_cut = times.to(ranks.device)[:, None]
        rollout.episode_step = rollout.episode_step.minimum(since_cut)
        rollout.truncated |= (since_cut == length - 1) & ~rollout.terminated
        yield rollout
