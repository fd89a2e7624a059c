import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from lightning_rl.errors import InputError, SettingError
from lightning_rl.plugins import Plugin
from lightning_rl.schema import Fraction, Positive, PositiveInt, Range, parse, to_plain
from lightning_rl.schema.scalars import Unquoted

pytestmark = pytest.mark.quick


@dataclass(frozen=True, kw_only=True)
class Inner:
    id: str
    low: int = 0
    high: int = 1

    @classmethod
    def from_shorthand(cls, value):
        return cls(id=value)

    def __post_init__(self):
        if self.low > self.high:
            raise SettingError("low", "low is above high")
        if not self.id:
            raise InputError("id is blank")


@dataclass(frozen=True, kw_only=True)
class Base:
    steps: PositiveInt = 1
    gamma: Fraction = 0.9


@dataclass(frozen=True, kw_only=True)
class Example(Base):
    flag: bool = False
    name: str | None = None
    alpha: Positive | Literal["auto"] = "auto"
    clip: Literal["none", "norm"] | None = None
    tau: Annotated[float, Range(gt=0, lt=1)] = 0.5
    noise: float | list[float] = 0.0
    hidden: tuple[PositiveInt, ...] = (8,)
    pair: tuple[int, float] = (0, 0.0)
    encoder: Literal["auto", "mlp"] | Plugin = "auto"
    wrappers: list[Plugin] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    inner: Inner = Inner(id="a")


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("steps", 1e6, 1_000_000),
        ("steps", Unquoted("2.5e3"), 2500),
        ("steps", Unquoted("+1_000"), 1000),
        ("steps", Unquoted("9007199254740993"), 2**53 + 1),
        ("steps", np.int32(7), 7),
        ("gamma", 1, 1.0),
        ("gamma", Unquoted(".5"), 0.5),
        ("gamma", np.float32(0.25), 0.25),
        ("flag", Unquoted("Yes"), True),
        ("flag", "false", False),
        ("flag", np.True_, True),
        ("name", Unquoted("1.10"), "1.10"),
        ("name", Unquoted("None"), None),
        ("name", "None", "None"),
        ("name", Path("a"), "a"),
        ("alpha", "AUTO", "auto"),
        ("alpha", Unquoted("1"), 1.0),
        ("clip", Unquoted("none"), "none"),
        ("clip", None, None),
        ("noise", 1, 1.0),
        ("noise", np.array([1, 2]), [1.0, 2.0]),
        ("hidden", Unquoted("64"), (64,)),
        ("hidden", [], ()),
        ("pair", [1, 2], (1, 2.0)),
        ("encoder", "mlp", "mlp"),
        ("encoder", Unquoted("a.B"), Plugin("a.B")),
        ("wrappers", {"class_path": "a.B", "init_args": None}, [Plugin("a.B")]),
        ("inner", Unquoted("b"), Inner(id="b")),
    ],
)
def test_a_value_is_read_by_the_type_of_its_key(key, value, expected):
    assert repr(getattr(parse(Example, {key: value}), key)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12", 12),
        ("0x10", 16),
        ("1e-3", 0.001),
        ("-.inf", -math.inf),
        ("no", False),
        ("None", None),
        ("1:30", "1:30"),
        ("2026-01-02", "2026-01-02"),
        ("4x4", "4x4"),
    ],
)
def test_without_a_type_unquoted_text_is_inferred_and_quoted_text_is_not(text, expected):
    kwargs = parse(Example, {"kwargs": {"a": [Unquoted(text), text]}}).kwargs
    assert repr(kwargs) == repr({"a": [expected, text]})


@pytest.mark.parametrize(
    ("values", "key", "message"),
    [
        ({"steps": 2.5}, "steps", "s.steps must be a whole number >= 1, not 2.5"),
        ({"steps": True}, "steps", "whole number"),
        ({"steps": 0}, "steps", ">= 1"),
        ({"steps": Unquoted("1.00000000000000000001")}, "steps", "whole number"),
        ({"steps": Unquoted("1e999999999")}, "steps", "finite"),
        ({"steps": Unquoted("1,000")}, "steps", "thousands as 1_000"),
        ({"gamma": math.nan}, "gamma", "finite"),
        ({"gamma": 1.01}, "gamma", ">= 0 and <= 1"),
        ({"tau": 1}, "tau", "> 0 and < 1"),
        ({"flag": 2}, "flag", "true or false"),
        ({"alpha": "auot"}, "alpha", "> 0 or 'auto', not 'auot' (did you mean 'auto'?)"),
        ({"encoder": "mpl"}, "encoder", "'auto' or 'mlp' or a class_path"),
        ({"noise": [1, "x"]}, "noise.1", "must be a number"),
        ({"hidden": None}, "hidden", "write []"),
        ({"pair": [1]}, "pair", "a list of 2 items"),
        ({"kwargs": {"a": Unquoted("007")}}, "kwargs.a", "put it in quotes"),
        ({"wrappers": [{"init_args": {}}]}, "wrappers.0.class_path", "is required"),
        ({"gama": 1}, "gama", "unknown key 's.gama' (did you mean 'gamma'?)"),
        ({"low": 1}, "low", "did you mean 's.inner.low'"),
        ({"inner": {"zzz": 1}}, "inner.zzz", "s.inner has id, low, high"),
        ({"inner": {"id": "a", "low": 2}}, "inner.low", "low is above high"),
        ({"inner": {"id": ""}}, "inner", "id is blank"),
        (Example(steps=-1), "steps", ">= 1"),
    ],
)
def test_a_bad_value_is_refused_with_its_key_and_the_cause(values, key, message):
    with pytest.raises(SettingError) as error:
        parse(Example, values, "s")
    assert error.value.key == f"s.{key}"
    assert message in str(error.value)


def test_pydantics_own_constraints_hold():
    @dataclass
    class Own:
        width: Annotated[int, Field(multiple_of=8)] = 8

    assert parse(Own, {"width": Unquoted("1e3")}).width == 1000
    with pytest.raises(SettingError, match=r"width must be .*, not 12; .* a multiple of 8"):
        parse(Own, {"width": 12})


def test_a_field_may_carry_metadata_and_a_subclass_may_change_its_default():
    @dataclass(frozen=True, kw_only=True)
    class Parent:
        lr: Positive = field(default=0.1, metadata={"help": "The learning rate."})

    @dataclass(frozen=True, kw_only=True)
    class Child(Parent):
        lr: Positive = 0.5

    assert to_plain(parse(Parent, {"lr": Unquoted("1e-3")})) == {"lr": 0.001}
    assert (parse(Parent, None).lr, parse(Child, None).lr) == (0.1, 0.5)
    with pytest.raises(SettingError, match="lr must be a number > 0"):
        parse(Child, {"lr": 0})


def test_nothing_means_the_defaults():
    assert parse(Example, None) == Example()


def test_foreign_objects_become_text():
    plain = to_plain({"f": json.dumps, "n": np.float64(1), "p": Path("a"), "r": (range(2),)})
    assert repr(plain) == repr({"f": "json:dumps", "n": 1.0, "p": "a", "r": ["range(0, 2)"]})


examples = st.builds(
    Example,
    steps=st.integers(1, 2**70),
    gamma=st.floats(0, 1),
    name=st.none() | st.text(max_size=4),
    clip=st.sampled_from(["none", None]),
    hidden=st.lists(st.integers(1, 9), max_size=2).map(tuple),
    encoder=st.sampled_from(["mlp", Plugin("a.B", {"x": ["1"]})]),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(examples)
def test_settings_survive_being_made_plain(example):
    assert parse(Example, json.loads(json.dumps(to_plain(example)))) == example


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(-1e300, 1e300), st.sampled_from(["{!r}", "{:.17e}", "{:+.17E}"]))
def test_spellings_of_a_number_agree_with_python(number, spelling):
    assert parse(Example, {"noise": Unquoted(spelling.format(number))}).noise == number
