import itertools

import numpy as np
import pytest
import torch

from lightning_rl.functional.lexicographic import lexicographic_filter

pytestmark = pytest.mark.quick


def by_definition(values, slack, relative_slack, allowed):
    """One state and dimension, with Python's sets: each objective's best choice, and the rest."""
    left, best = {choice for choice, is_allowed in enumerate(allowed) if is_allowed}, []
    for row, absolute, relative in zip(values, slack, relative_slack, strict=True):
        top = max(row[choice] for choice in left)
        best.append(min(choice for choice in left if row[choice] == top))
        left = {choice for choice in left if top - row[choice] <= absolute + relative * abs(top)}
    return best, left


@pytest.mark.parametrize("seed", range(4))
def test_filter_agrees_with_its_definition(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        batch, objectives, dimensions, choices = rng.integers(1, 7, 4)
        # Quarters are exact in floating point, and make ties and values on the boundary common.
        values = rng.integers(-8, 9, (batch, objectives, dimensions, choices)) / 4
        slack, relative = rng.choice([0, 0, 0.25, 0.5, 2], (2, objectives)).tolist()
        allowed = rng.random((batch, dimensions, choices)) < 0.7
        allowed[..., rng.integers(choices)] = True
        is_masked = rng.random() < 0.5
        mask = torch.tensor(allowed) if is_masked else None

        best, survivors = lexicographic_filter(torch.tensor(values), slack, relative, mask)

        for row, dimension in itertools.product(range(batch), range(dimensions)):
            start = allowed[row, dimension] | (not is_masked)
            expected = by_definition(values[row, :, dimension], slack, relative, start)
            left = set(np.flatnonzero(survivors[row, dimension]))
            assert (best[row, :, dimension].tolist(), left) == expected


def test_a_lower_objective_cannot_choose_what_a_higher_one_forbids():
    values = torch.tensor([[[10.0, 9.5, 0.0]], [[0.0, 1.0, 100.0]]])
    none = [0, 0]
    assert lexicographic_filter(values, none, none).best.tolist() == [[0], [0]]
    assert lexicographic_filter(values, [1, 0], none).best.tolist() == [[0], [1]]
