import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from lightning_rl.experiment.comparison.statistics import (
    Estimate,
    estimate,
    expanded_tail,
    improvement,
    interquartile_mean,
    mean,
    median,
    p_value,
)

SCORES = np.array([100.0, 1, 2, 3, 4, 6, 7, -3])
samples = st.lists(st.integers(-20, 20), min_size=2, max_size=9).map(lambda x: np.array(x, float))


def test_one_task_by_hand():
    assert mean(SCORES) == 120 / 8
    assert median(SCORES) == (3 + 4) / 2
    assert interquartile_mean(SCORES) == (2 + 3 + 4 + 6) / 4


def test_three_tasks_by_hand():
    tasks = np.array([0.0, 2]), np.array([3.0, 4, 8]), np.array([9.0, 20, 31])  # means 1, 5, 20
    assert mean(*tasks) == 26 / 3
    assert median(*tasks) == 5
    assert interquartile_mean(*tasks) == (3 + 4 + 8 + 9) / 4


def test_probability_of_improvement_by_hand():
    x, y = np.array([1.0, 3, 5]), np.array([2.0, 3])  # of 6 pairs: 3 wins and a tie
    assert improvement(x, y) == pytest.approx(3.5 / 6)
    assert improvement(x, y, x + 10, y) == pytest.approx((3.5 / 6 + 1) / 2)


def test_five_runs_that_all_beat_five_others_are_2_orderings_in_252():
    assert p_value(np.arange(5.0) + 5, np.arange(5.0)) == pytest.approx(2 / 252)


def test_the_tail_comes_from_students_t():
    # From tables: t(0.975, 4) = 2.776, and the normal tail beyond 2.776 * sqrt(5/4) = 3.104.
    assert expanded_tail([5]) == pytest.approx(0.00095, abs=1e-5)
    assert expanded_tail([100_000]) == pytest.approx(0.025, abs=1e-5)


def test_the_interval_of_a_large_sample_is_the_textbook_one():
    scores = np.random.default_rng(0).normal(size=400)
    found = estimate(mean, scores)
    half = 1.966 * scores.std(ddof=1) / 20
    assert (found.low, found.high) == pytest.approx(
        scores.mean() + np.array([-half, half]), abs=0.01
    )


def test_resampling_stays_within_each_task():
    assert estimate(mean, np.zeros(3), np.ones(3)) == Estimate(0.5, 0.5, 0.5)


def test_a_single_run_has_no_interval():
    assert estimate(mean, np.array([7.0])) == Estimate(7, None, None)


def test_five_seed_intervals_cover_about_nine_times_in_ten():
    # The plain percentile interval covers 84%, and fails this.
    draws = np.random.default_rng(0).normal(size=(400, 5))
    covered = [(found := estimate(mean, scores)).low <= 0 <= found.high for scores in draws]
    assert 0.88 < np.mean(covered) < 0.98


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(samples, samples)
def test_estimates_agree_with_scipy_and_lie_within_their_intervals(x, y):
    assert interquartile_mean(x) == pytest.approx(stats.trim_mean(x, 0.25))
    assert improvement(x, y) == pytest.approx(stats.mannwhitneyu(x, y).statistic / x.size / y.size)
    found = estimate(interquartile_mean, x)
    assert x.min() <= found.low <= found.value <= found.high <= x.max()
    assert estimate(interquartile_mean, x[::-1]) == found
