import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.spaces import space_from_plain, space_to_plain
from lightning_rl.errors import InputError
from tests.support.envs import ACTION_SPACES, OBSERVATION_SPACES, Probe

NOT_ARRAYS = ("text", "sequence", "padded", "unsupported")
SUPPORTED = [x for name, x in OBSERVATION_SPACES.items() if name not in NOT_ARRAYS]


def test_a_box_is_scaled_once_in_each_dimension():
    actions = np.array([[-1, -1], [0, 0.5], [7, -7]])
    decoded = ActionCodec.of(ACTION_SPACES["box"]).decode(actions)
    assert decoded.tolist() == [[0, -1], [2.5, 0.5], [5, -1]]


def test_a_half_open_dimension_is_clipped_and_an_integer_box_rounded():
    half_open = ActionCodec.of(spaces.Box(0, np.inf, (2,)))
    assert half_open.decode(np.array([[-3.0, 30.0]])).tolist() == [[0, 30]]
    whole = ActionCodec.of(spaces.Box(0, 10, (1,), np.int64))
    assert whole.decode(np.array([[0.35]])).tolist() == [[7]]


def test_an_unsupported_part_of_an_action_is_refused_by_name():
    with pytest.raises(InputError, match="action space Text"):
        ActionCodec.of(spaces.Dict(a=spaces.Discrete(2), b=spaces.Text(3)))


def test_keys_keep_the_order_of_the_space_even_after_saving():
    space = spaces.Dict(b=spaces.Discrete(2, start=5), a=spaces.Box(0, 9, (1,)))
    codec = ObservationCodec(space_from_plain(space_to_plain(space)))
    assert codec.encode({"a": np.float32([7]), "b": 6}).tolist() == [0, 1, 7]


@pytest.mark.parametrize("space", [*SUPPORTED, *ACTION_SPACES.values()], ids=str)
def test_a_space_survives_as_plain_data(space):
    assert space_from_plain(space_to_plain(space)) == space


@pytest.mark.parametrize(
    ("space", "observation"),
    [
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2))),
        (spaces.Box(0, 1, (3,)), 0.0),
        (spaces.Discrete(3, start=1), 0),
        (spaces.Tuple([spaces.MultiDiscrete([2, 2])]), (np.array([2, 0]),)),
        (spaces.Dict(a=spaces.Box(0, 1, (1,)), b=spaces.Box(0, 1, (2,))), {"a": [0, 0], "b": [0]}),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}),
        (gym.spaces.Box(0, 255, (2,), np.uint8), np.array([0.5, 0.25])),
    ],
    ids=str,
)
def test_an_observation_outside_its_space_is_not_misread(space, observation):
    with pytest.raises(InputError, match="does not fit its space"):
        ObservationCodec(space).encode(observation)


def test_a_discrete_space_keeps_its_dtype():
    space = spaces.Discrete(3, start=1, dtype=np.int32)
    assert space_from_plain(space_to_plain(space)) == space


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 2, (2,))),
        (
            spaces.Box(np.float32([0, -5]), np.float32([np.finfo(np.float32).max, 5])),
            spaces.Box(np.float32([0, -5]), np.float32([2, 5])),
        ),
        (spaces.Box(-1, 2, (1,)), spaces.Box(-1, 2, (1,))),
        (spaces.Box(-3, 3, (1,)), "is for a Box of actions that lacks bounds"),
        (spaces.Discrete(2), "is for a Box of actions that lacks bounds"),
        (spaces.Box(3, np.inf, (1,)), "leaves no action"),
    ],
)
def test_action_bounds_fill_in_only_those_that_a_single_env_lacks(space, expected):
    class Task(Probe):
        def __init__(self):
            super().__init__()
            self.action_space = space

    config = EnvConfig(id=Task, action_bounds=(-1, 2))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            make_env(config)
    else:
        assert make_env(config).action_space == expected
