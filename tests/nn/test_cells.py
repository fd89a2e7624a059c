import numpy as np
import pytest
import torch
from gymnasium import spaces

from lightning_rl.algorithms import LexicographicDQN
from lightning_rl.errors import InputError
from lightning_rl.nn.cells import OneHotCell


def test_each_cell_has_an_input_of_its_own():
    encoder = OneHotCell(spaces.Box(np.array([-1, 5]), np.array([1, 6]), dtype=np.int32))
    points = torch.tensor([[row, column] for row in (-1.0, 0, 1) for column in (5, 6)])
    assert torch.equal(encoder(points), torch.eye(6))


@pytest.mark.parametrize(
    "space", [spaces.Box(0, 1, (2,)), spaces.Box(0, 1000, (30,), np.int64), spaces.Discrete(3)]
)
def test_a_space_that_is_no_small_grid_is_refused(space):
    with pytest.raises(InputError, match="OneHotCell"):
        OneHotCell(space)


def test_rescaled_coordinates_are_refused():
    network = {"encoder": OneHotCell, "normalize_observations": True}
    with pytest.raises(InputError, match="raw coordinates"):
        LexicographicDQN(env="deep-sea-treasure-concave-v0", network=network)
