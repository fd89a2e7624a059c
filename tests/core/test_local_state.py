"""What each rank saves for itself."""

import pytest
import torch

from lightning_rl import InputError
from lightning_rl.core.local_state import LocalState
from lightning_rl.core.ranks import Ranks

pytestmark = pytest.mark.quick


def draw(local):
    return torch.rand((), generator=local.generator("noise")).item()


def started(saved=None):
    local = LocalState(0, Ranks(), 100 if saved else 0, saved)
    local.restore()
    return local


def test_a_generator_that_is_asked_for_in_each_update_goes_on_through_resumes():
    whole = started()
    expected = [draw(whole) for _ in range(3)]
    assert len(set(expected)) == 3
    first = started()
    drawn = [draw(first)]
    idle = started(first.gather())  # which is saved again before it draws
    last = started(idle.gather())
    assert [*drawn, draw(last), draw(last)] == expected


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(InputError, match="already has a part called 'globals'"):
        started().keep("globals", torch.nn.Identity())
