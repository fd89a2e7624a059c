import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_rl.errors import InputError
from lightning_rl.experiment.sweeping.axes import SearchRange, read_grid, read_seeds, read_space


def test_seeds_are_lists_and_ranges_without_repeats():
    assert read_seeds("0,1,2") == read_seeds("0-2") == read_seeds("[0, 1-2, 1]") == [0, 1, 2]


@pytest.mark.parametrize("text", ["", "a", "1,,2", "-1", "3-1", "1.5", "0-99999999999"])
def test_bad_seeds_are_refused(text):
    with pytest.raises(InputError, match="--seeds"):
        read_seeds(text)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.recursive(st.integers() | st.text("a,[]{}'= "), st.lists, max_leaves=4).map(json.dumps),
        min_size=1,
        unique=True,
    )
)
def test_a_grid_splits_only_between_values(values):
    assert read_grid([f"a.b={','.join(values)}"]) == {"a.b": values}


@pytest.mark.parametrize(
    "axes", [["a"], ["a="], ["=1"], ["a=1,"], ["a=1", "a=2"], ["seed=1,2"], ["tracking.uri=a,b"]]
)
def test_a_bad_grid_is_refused(axes):
    with pytest.raises(InputError, match="--grid"):
        read_grid(axes)


def test_a_search_space_has_ranges_and_choices():
    assert read_space(["a=0:1", "b=log:1e-5:1e-2", "c=int:1:8", "d=[8],[8,8]"]) == {
        "a": SearchRange(0, 1, log=False, is_integer=False),
        "b": SearchRange(1e-5, 1e-2, log=True, is_integer=False),
        "c": SearchRange(1, 8, log=False, is_integer=True),
        "d": ["[8]", "[8,8]"],
    }


@pytest.mark.parametrize("text", ["1", "2:1", "log:0:1", "int:0.5:2", "lin:0:1", "0:inf", "a:b"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(InputError, match="--search"):
        read_space([f"a={text}"])
