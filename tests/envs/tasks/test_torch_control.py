import gymnasium as gym
import numpy as np
import pytest
import torch

import lightning_rl.envs  # noqa: F401

TASKS = {"TorchCartPole-v0": "CartPole-v1", "TorchPendulum-v0": "Pendulum-v1"}


@pytest.mark.parametrize(("name", "original"), TASKS.items())
def test_a_step_is_gymnasiums(name, original):
    envs, single = gym.make_vec(f"lightning_rl/{name}", 8), gym.make(original).unwrapped
    envs.reset(seed=0)
    envs.action_space.seed(0)
    endings = 0
    for _ in range(40):
        before, actions = envs.state.numpy(), envs.action_space.sample()
        _, reward, terminated, _, info = envs.step(torch.from_numpy(actions))
        endings += terminated.sum()
        for i in range(8):
            single.reset()
            single.state = before[i]
            expected = single.step(actions[i])
            np.testing.assert_allclose(info["final_obs"][i], expected[0], atol=1e-5)
            assert (reward[i], terminated[i]) == pytest.approx(expected[1:3], abs=1e-4)
    assert bool(endings) == (original == "CartPole-v1")


@pytest.mark.parametrize(("name", "original"), TASKS.items())
def test_episodes_start_and_are_truncated_as_gymnasiums(name, original):
    envs, single = gym.make_vec(f"lightning_rl/{name}", 2000), gym.make(original)
    starts = np.array([single.reset(seed=seed)[0] for seed in range(2000)])
    np.testing.assert_allclose(envs.reset(seed=0)[0].std(0), starts.std(0), rtol=0.05)
    assert envs.max_episode_steps == single.spec.max_episode_steps
