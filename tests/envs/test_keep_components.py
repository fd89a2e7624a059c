import gymnasium as gym
import pytest

from lightning_rl import InputError
from lightning_rl.envs.wrappers import KeepComponents


def test_only_the_named_components_are_shown():
    x, _, angle, _ = gym.make("CartPole-v1").reset(seed=0)[0]
    env = KeepComponents(gym.make("CartPole-v1"), [0, 2])
    assert env.reset(seed=0)[0].tolist() == [x, angle]
    assert env.observation_space.high == pytest.approx([4.8, 0.4189], abs=1e-4)


@pytest.mark.parametrize("indices", [[], [4], [-1], [0.5], ["x"]])
def test_an_index_outside_the_vector_is_refused(indices):
    with pytest.raises(InputError, match="indices from 0 to 3"):
        KeepComponents(gym.make("CartPole-v1"), indices)
