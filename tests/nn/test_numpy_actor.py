import numpy as np
import pytest
import torch
from gymnasium import spaces

from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.continuous import DeterministicPolicy, SquashedGaussianPolicy
from tests.support.envs import ACTION_SPACES

OBSERVATIONS = spaces.Box(-1, 1, (2, 3))


def random_policy(actions, tanh_mean=False, **network):
    torch.manual_seed(0)
    policy = ActorCriticPolicy(
        OBSERVATIONS, ACTION_SPACES[actions], NetworkConfig(**network), tanh_mean=tanh_mean
    )
    return randomized(policy)


def randomized(policy):
    for parameter in policy.parameters():
        parameter.data.normal_(0, 0.3)
    if policy.normalizer:
        policy.normalizer.update(torch.randn(50, 6) * 0.1 + 0.2)
    return policy


@pytest.mark.parametrize("actions", ["discrete", "multi_discrete", "multi_binary", "box"])
@pytest.mark.parametrize(
    "options", [{}, {"activation": "relu", "normalize_observations": True, "tanh_mean": True}]
)
def test_it_draws_the_actions_that_torch_would(actions, options):
    check_draws_as_torch_would(random_policy(actions, **options))


@pytest.mark.parametrize(
    ("kind", "options"), [(SquashedGaussianPolicy, {}), (DeterministicPolicy, {"sigma": 0.3})]
)
def test_it_explores_as_sac_and_td3_would(kind, options):
    torch.manual_seed(0)
    network = NetworkConfig(activation="relu", hidden=(8,), normalize_observations=True)
    policy = kind(OBSERVATIONS, spaces.Box(-2, 2, (3,)), network, **options)
    check_draws_as_torch_would(randomized(policy))


def check_draws_as_torch_would(policy):
    observation = torch.randn(200, 2, 3)
    with torch.no_grad():
        expected, _ = policy(observation, policy.initial_state(200), None, torch.manual_seed(1))
    actor = policy.numpy_actor(1, 200, torch.manual_seed(1))
    np.testing.assert_allclose(actor(observation.numpy()), expected, atol=1e-4)


@pytest.mark.parametrize("network", [{"layer_norm": True}, {"kind": "gru"}, {"activation": "elu"}])
def test_other_networks_act_through_torch(network):
    assert random_policy("box", **network).numpy_actor(1, 1, torch.Generator()) is None
