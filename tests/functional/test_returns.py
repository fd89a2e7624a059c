import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_rl.functional.returns import episode_weights, generalized_advantages, td_target

pytestmark = pytest.mark.quick


def column(*values):
    return torch.tensor(values).unsqueeze(1)


def test_truncation_bootstraps_termination_does_not_and_both_stop_the_trace():
    advantage = generalized_advantages(
        reward=column(1.0, 2.0, 3.0, 4.0),
        value=column(1.0, 1.0, 1.0, 1.0),
        next_value=column(1.0, 10.0, 10.0, 2.0),
        terminated=column(False, False, True, False),
        truncated=column(False, True, False, False),
        gamma=0.5,
        gae_lambda=0.5,
    )
    # The errors are 0.5, 6, 2 and 4; only the first step's trace goes on.
    assert advantage.flatten().tolist() == [0.5 + 0.25 * 6, 6, 2, 4]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 2**31), st.integers(1, 8), st.floats(0, 1), st.floats(0, 1))
def test_advantages_are_discounted_sums_of_errors(seed, length, gamma, gae_lambda):
    generator = torch.Generator().manual_seed(seed)
    reward, value, next_value = torch.randn(3, length, 2, generator=generator)
    terminated, truncated = torch.rand(2, length, 2, generator=generator) < 0.2
    expected = torch.zeros(length, 2)
    for env in range(2):
        for start in range(length):
            for t in range(start, length):
                future = 0 if terminated[t, env] else gamma * next_value[t, env]
                error = reward[t, env] + future - value[t, env]
                expected[start, env] += (gamma * gae_lambda) ** (t - start) * error
                if terminated[t, env] or truncated[t, env]:
                    break
    actual = generalized_advantages(
        reward, value, next_value, terminated, truncated, gamma, gae_lambda
    )
    torch.testing.assert_close(actual, expected)


def test_a_column_and_a_row_do_not_broadcast():
    with pytest.raises(ValueError, match=r"\[3, 1\] and \[3\]"):
        td_target(torch.ones(3, 1), torch.ones(3), torch.ones(3))


def test_episodes_can_count_alike_whatever_their_length():
    counted = torch.tensor([[True, True, False], [True, False, False]])
    assert episode_weights(counted, per_episode=True).tolist() == [[0.5, 1, 0], [0.5, 0, 0]]
    assert episode_weights(counted, per_episode=False).tolist() == [[1, 1, 0], [1, 0, 0]]
