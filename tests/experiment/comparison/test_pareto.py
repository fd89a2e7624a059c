import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lightning_rl.errors import InputError
from lightning_rl.experiment.comparison import Question, figures, report, tables
from lightning_rl.experiment.comparison.analysis import analyse
from lightning_rl.experiment.comparison.pareto import undominated
from lightning_rl.experiment.comparison.runs import Curve


def compared(*runs, **question):
    """Each run is its `env.reward`, its learning rate, and its last evaluation."""
    curves, one = [], np.ones(1)
    for seed, (reward, lr, last) in enumerate(runs):
        params = {"env.id": "A", "seed": str(seed), "env.reward": json.dumps(reward), "lr": str(lr)}
        last = {f"eval/{name}": value for name, value in last.items()}
        curves.append(Curve(str(seed), "run", params, one, one, one, last))
    return analyse(["study"], Question(**question), curves, [])


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(arrays(int, (6, 3), elements=st.integers(0, 2)))
def test_the_front_is_beaten_by_nothing_and_beats_all_the_rest(values):
    on_front = undominated(values)
    for row, is_on_front in zip(values, on_front, strict=True):
        assert is_on_front != any(all(x >= row) and any(x > row) for x in values[on_front])


def test_groups_with_one_reward_are_set_on_its_objectives_by_their_means():
    returns = [(1, 9, 0), (1, 7, 2), (2, 0, 5), (3, 7, 1)]
    runs = [([], lr, {"return_0": a, "return_1": b}) for lr, a, b in returns]
    (front,) = compared(*runs).fronts
    assert front.objectives == ["eval/return_0", "eval/return_1"]
    assert [(x.label, x.n, x.values, x.is_on_front) for x in front.points] == [
        ("lr=1", 2, [8, 1], True),
        ("lr=2", 1, [0, 5], True),
        ("lr=3", 1, [7, 1], False),
    ]


def test_orders_and_sums_are_set_on_their_terms_and_a_cost_is_minimised():
    comparison = compared(
        (["speed", {"<fuel>": -1}], 1, {"speed": 5, "<fuel>": 4}),
        ([{"<fuel>": -1}, "speed"], 1, {"speed": 1, "<fuel>": 0}),
        ([{"speed": 1, "<fuel>": -2}], 1, {"speed": 4, "<fuel>": 4}),
    )
    (front,) = comparison.fronts
    assert (front.objectives, front.lower_is_better) == (["eval/<fuel>", "eval/speed"], [1, 0])
    assert [x.values for x in front.points if not x.is_on_front] == [[4, 4]]
    result = comparison.to_json()
    assert "speed > -1 <fuel>" in tables.as_text(result)
    comparison.groups[:] = []  # their figures are drawn in other tests
    page = report.as_html(comparison.to_json(), figures.render(comparison, ["svg"]))
    assert 'class="pareto"' in page
    assert "<fuel>" not in page


def test_an_envs_own_vector_is_set_beside_a_reordering_of_it():
    own = ([], 1, {"return_0": 124, "return_1": -19})
    turned = (["reward_1", "reward_0"], 1, {"return_0": -1, "reward_0": 1, "reward_1": -1})
    (front,) = compared(own, turned).fronts
    assert sorted(x.values for x in front.points) == [[1, -1], [124, -19]]


def test_a_group_that_lacks_a_term_is_named_and_the_front_stays():
    both = [(x, 1, {"a": 1, "b": 2}) for x in (["a", "b"], ["b", "a"])]
    comparison = compared(*both, (["a"], 1, {"a": 9}))
    assert len(comparison.fronts[0].points) == 2
    assert "for lack of a metric: a: " in comparison.warnings[-1]


def test_any_metrics_may_be_named_and_one_objective_has_no_front():
    runs = [([], lr, {"return_mean": 1, "kwh": lr}) for lr in (1, 2)]
    assert compared(*runs).fronts == []
    (front,) = compared(*runs, maximize=["eval/return_mean"], minimize=["eval/kwh"]).fronts
    assert [x.is_on_front for x in front.points] == [True, False]
    with pytest.raises(InputError, match="did you mean 'eval/kwh'"):
        compared(*runs, maximize=["eval/return_mean", "eval/kw"])
    with pytest.raises(InputError, match="two or more"):
        Question(maximize=["eval/kwh"])
