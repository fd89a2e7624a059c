import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.normalization import AutoNormalizer, RunningNormalizer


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


def auto(size):
    return AutoNormalizer(ObservationCodec(Box(-np.inf, np.inf, (size,))), NetworkConfig())


def test_measurements_of_a_usual_size_are_left_exactly_as_they_are_beside_others():
    noise = torch.randn(2000, 5, generator=torch.manual_seed(0), dtype=torch.float64)
    x = noise * torch.tensor([0.8, 0.05, 1e-9, 1e6, 1]) + torch.tensor([0, 1, 0, 0, 1e4])
    normalizer = auto(5)
    for batch in x.split(4):
        normalizer.update(batch)
    y = normalizer(x)
    assert torch.equal(y[:, :2], x[:, :2])
    assert y[:, 2:].mean(0) == pytest.approx([0] * 3, abs=1e-6)
    assert y[:, 2:].std(0) == pytest.approx([1] * 3, abs=0.05)


def test_a_correction_is_not_taken_back_when_the_agent_ranges_further():
    noise = torch.randn(2, 2000, 1, generator=torch.manual_seed(0))
    normalizer = auto(1)
    normalizer.update(0.05 * noise[0])
    normalizer.update(0.7 * noise[1])
    assert normalizer.scale.item() == pytest.approx(2, rel=0.05)
