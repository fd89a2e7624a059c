import numpy as np
import pytest
from gymnasium import spaces

from lightning_rl import InputError
from lightning_rl.envs.actions import ActionCodec

THREE = spaces.Discrete(3, start=5)
UNEVEN = spaces.MultiDiscrete([2, 3])


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (THREE, np.int8([1, 0, 1]), [[1, 0, 1]]),
        (THREE, [True, False, True], [[1, 0, 1]]),
        (THREE, (1.0, 0.0, 1.0), [[1, 0, 1]]),
        (UNEVEN, (np.int8([0, 1]), np.int8([1, 0, 1])), [[0, 1, 0], [1, 0, 1]]),
        (UNEVEN, np.array([0, 1, 1, 0, 1]), [[0, 1, 0], [1, 0, 1]]),
        (spaces.MultiDiscrete([2, 2]), np.array([[0, 1], [1, 1]]), [[0, 1], [1, 1]]),
        (spaces.MultiDiscrete([[2, 1]]), (([0, 1], [1]),), [[0, 1], [1, 0]]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [[1, 0], [0, 1], [1, 1]]),
        (spaces.MultiBinary(2), [1, 0, 1, 1], [[1, 0], [1, 1]]),
    ],
)
def test_a_mask_is_read_in_gymnasiums_form_or_flat(space, mask, expected):
    assert ActionCodec.of(space).encode_mask(mask).tolist() == expected


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (THREE, [1, 0], r"has 2 entries, but Discrete\(3, start=5\) needs 3"),
        (THREE, [], "has 0 entries"),
        (UNEVEN, ([1, 1, 1], [1, 1]), r"has 3 \+ 2 entries, .* needs 2 \+ 3"),
        (UNEVEN, None, "has 1 entries"),
        (THREE, [0, -np.inf, 0], "must be 1 where allowed"),
        (THREE, [0, 1, 2], "must be 1 where allowed"),
        (THREE, [0, 0, 0], "allows no action"),
        (UNEVEN, [1, 1, 0, 0, 0], "allows no action in dimension 1"),
        (spaces.Box(0, 1, (2,)), [1, 1], "continuous space Box.*use_action_mask=false"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused(space, mask, message):
    with pytest.raises(InputError, match=message):
        ActionCodec.of(space).encode_mask(mask)


def test_an_empty_mask_at_the_end_of_an_episode_allows_every_real_choice():
    allowed = ActionCodec.of(UNEVEN).encode_mask([0, 0, 0, 1, 0], has_ended=True)
    assert allowed.tolist() == [[1, 1, 0], [0, 1, 0]]
