import pytest
import torch
from gymnasium import spaces

from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.linear_layers import EnsembleLinear, NoisyLinear
from lightning_rl.nn.q_policy import OptimisticQPolicy, QPolicy, SampledQPolicy
from lightning_rl.nn.uniform import UniformPolicy

LINEAR = NetworkConfig(hidden=[])
BOX, THREE = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)
NOTHING = torch.zeros(3000, 1)


@pytest.fixture
def generator():
    torch.manual_seed(0)
    return torch.Generator().manual_seed(0)


def with_values(policy, values):
    """`policy`, giving these values for an observation of zero."""
    bias = policy.q.readout.bias
    bias.data = torch.tensor(values).float().view_as(bias)
    return policy


def shares(policy, generator, mask=None):
    actions, _ = policy(NOTHING, policy.initial_state(len(NOTHING)), mask, generator)
    return pytest.approx(actions[:, 0].bincount(minlength=3).numpy() / len(actions), abs=0.03)


def test_an_ensemble_layer_is_its_members_side_by_side(generator):
    layer, x = EnsembleLinear(3, 4, 2), torch.randn(3, 5, 4)
    for k in range(3):
        assert torch.allclose(layer(x)[k], x[k] @ layer.weight[k] + layer.bias[k], atol=1e-6)
        assert torch.allclose(layer(x[k])[k], layer(x)[k], atol=1e-6)


def test_a_noisy_layer_has_the_variance_of_factorised_weight_noise(generator):
    layer, x = NoisyLinear(4, 1, sigma=0.4), torch.ones(50_000, 4)
    deviation = layer(x, generator) - layer(x)
    f_squared = (2 / torch.pi) ** 0.5  # the mean of |e|
    assert deviation.mean().item() == pytest.approx(0, abs=0.01)
    assert deviation.var().item() == pytest.approx(0.04 * (4 * f_squared**2 + f_squared), rel=0.05)


def test_a_dueling_head_adds_the_state_value_to_centred_advantages():
    policy = with_values(QPolicy(BOX, THREE, LINEAR, dueling=True), [1, 2, 6])
    policy.q.value.bias.data.fill_(10)
    assert policy.values(NOTHING[:1]).flatten().tolist() == [8, 9, 13]


def test_epsilon_spreads_over_the_allowed_actions_and_only_when_exploring(generator):
    policy = with_values(QPolicy(BOX, THREE, LINEAR, epsilon=0.3), [0, 1, 2])
    assert shares(policy, generator) == [0.1, 0.1, 0.8]
    assert shares(policy, generator, torch.tensor([[True, True, False]])) == [0.15, 0.85, 0]
    assert shares(policy, None) == [0, 0, 1]


def test_warm_up_is_uniform_over_the_allowed_actions(generator):
    policy = UniformPolicy(BOX, THREE, LINEAR)
    assert shares(policy, generator, torch.tensor([[True, False, True]])) == [0.5, 0, 0.5]


def test_the_optimistic_policy_explores_by_the_maximum_and_is_greedy_by_the_mean(generator):
    policy = with_values(OptimisticQPolicy(BOX, THREE, LINEAR, members=2), [[5, 3, 0], [-5, 3, 0]])
    assert shares(policy, generator) == [1, 0, 0]
    assert shares(policy, None) == [0, 1, 0]


def test_a_sampled_member_is_kept_until_the_state_is_cleared(generator):
    policy = with_values(SampledQPolicy(BOX, THREE, LINEAR, members=2), [[5, 3, 0], [0, 3, 5]])
    assert shares(policy, generator) == [0.5, 0, 0.5]
    first, state = policy(NOTHING, policy.initial_state(len(NOTHING)), None, generator)
    assert torch.equal(policy(NOTHING, state, None, generator)[0], first)
    assert shares(policy, None) == [0, 1, 0]
