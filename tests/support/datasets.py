"""Small Minari datasets."""

import warnings
from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium.vector.utils import concatenate, create_empty_array
from minari.data_collector import EpisodeBuffer


def random_episode(env, seed, choose=None):
    """The fields of an `EpisodeBuffer`, played by Gymnasium alone."""
    env.action_space.seed(seed)
    observations, actions, results = [env.reset(seed=seed)[0]], [], []
    while not (results and any(results[-1][1:])):
        actions.append(choose(observations[-1]) if choose else env.action_space.sample())
        observation, *result, _ = env.step(actions[-1])
        observations.append(observation)
        results.append(result)
    rewards, terminations, truncations = map(np.array, zip(*results, strict=True))
    return {
        "observations": stacked(env.observation_space, observations),
        "actions": stacked(env.action_space, actions),
        "rewards": rewards,
        "terminations": terminations,
        "truncations": truncations,
    }


def stacked(space, items):
    return concatenate(space, items, create_empty_array(space, len(items)))


def write_with_minari(name, env, episodes=8, choose=None, **options):
    """Minari's own dataset, in the working folder, of a number of episodes or of these."""
    if isinstance(episodes, int):
        episodes = [random_episode(env, seed, choose) for seed in range(episodes)]
    if env.spec is None or options.pop("without_env", False):
        options |= {"observation_space": env.observation_space, "action_space": env.action_space}
        env = None
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
        buffers = [EpisodeBuffer(**episode) for episode in episodes]
        minari.create_dataset_from_buffers(name, buffers, env, **options)
    return name
