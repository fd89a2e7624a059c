import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_rl.nn.normalization import RunningNormalizer


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(0, 20), max_size=5), st.sampled_from([0.0, 1000.0]))
def test_statistics_do_not_depend_on_how_the_samples_arrive(sizes, offset):
    samples = torch.randn(10 + sum(sizes), 3, generator=torch.manual_seed(0)) + offset
    normalizer = RunningNormalizer(3)
    for batch in samples.split([*sizes, 10]):
        normalizer.update(batch)
    assert normalizer.mean == pytest.approx(samples.mean(0), abs=1e-3)
    assert normalizer.variance == pytest.approx(samples.var(0, correction=0), rel=1e-3)


def test_a_constant_feature_stays_finite_and_an_outlier_is_clipped():
    normalizer = RunningNormalizer(2)
    normalizer.update(torch.tensor([[5.0, -1.0], [5.0, 1.0]]))
    assert normalizer(torch.tensor([[5.0, 100.0]])).tolist() == [[0, 10]]
