"""Operation counts and sparsities, against counts made by hand."""

import pytest
import torch
from gymnasium import spaces

from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.cost import CostMeter
from lightning_rl.nn.spiking.actor import SpikingActor
from tests.support.runs import train
from tests.support.spiking import random_policy

OBSERVATION = torch.tensor([[0.1, 0.2, 0.3, 0.4]])


def cost(policy, observations=OBSERVATION):
    meter = CostMeter(policy)
    meter.measure(observations, policy.initial_state(len(observations)))
    return meter.results()


@torch.no_grad()
def three_of_eleven_fire(**network):
    actor = SpikingActor.of(random_policy(hidden=[11], **network), "the test")
    actor.synapses[0].bias.fill_(-50)[:3] = 50
    return actor


@pytest.mark.parametrize("critic", [{}, {"shared": True}, {"dense_critic": False}])
def test_a_4_11_2_spiking_net_has_66_operations_whatever_its_critic(critic):
    assert cost(three_of_eleven_fire(**critic).policy) == {
        "dense_operations": 66,
        "effective_multiply_accumulates": 44,
        "effective_accumulates": 3 * 2,
        "membrane_updates": 11,
        "activation_sparsity": pytest.approx(8 / 11),
        "connection_sparsity": 0,
        "footprint_bytes": 4 * (66 + 11 + 2 + 1 + 8),  # weights, biases, a leak, the normaliser
    }


def test_zero_weights_and_zero_inputs_cost_nothing_and_binary_inputs_only_add():
    actor = three_of_eleven_fire()
    actor.synapses[0].weight.data[:, 0] = 0
    results = cost(actor.policy, torch.tensor([[0.5, 0.5, 0.5, 0], [1, -1, 0, 0]]))
    assert results["connection_sparsity"] == pytest.approx(11 / 66)
    assert results["dense_operations"] == 66
    assert results["effective_multiply_accumulates"] == (22 + 0) / 2
    assert results["effective_accumulates"] == (0 + 11) / 2 + 6


def test_the_operations_of_every_pass_are_counted():
    assert cost(three_of_eleven_fire(spiking={"passes": 3}).policy)["dense_operations"] == 154


def test_a_membrane_that_does_not_change_is_no_update():
    actor = three_of_eleven_fire(spiking={"passes": 4, "memory": False})
    actor.synapses[0].weight.data.zero_()
    actor.synapses[0].bias.data[5:] = 0
    # Three go to 50 and stay there, as each spike resets them. Two sink further with every pass.
    assert cost(actor.policy)["membrane_updates"] == 3 + 2 * 4


def test_the_operations_of_an_output_population_are_counted():
    policy = random_policy(hidden=[11], spiking={"population_out": 5, "memory": False, "passes": 2})
    assert cost(policy)["dense_operations"] == 4 * 11 + 2 * 11 * 10 + 10


def test_a_dense_net_is_sparse_where_its_relus_are_off():
    policy = random_policy(kind="mlp", hidden=[10], activation="relu")
    policy.actor.layers[0].bias.data.fill_(-50)[:4] = 50
    results = cost(policy)
    assert results["activation_sparsity"] == pytest.approx(0.6)
    assert results["effective_multiply_accumulates"] == 40 + 4 * 2
    assert results["effective_accumulates"] == 0


def test_convolutions_count_every_product_that_is_not_with_padding():
    image = spaces.Box(0, 255, (2, 2, 1), "uint8")
    network = NetworkConfig(hidden=[], encoder="cnn")
    policy = ActorCriticPolicy(image, spaces.Discrete(2), network)
    # Each of the 4 places of the first 3x3 kernel covers all 4 pixels, as does the second's one.
    expected = 4 * 4 * 16 + 4 * 16 * 32 + 32 * 128 + 128 * 2
    assert cost(policy, torch.full([1, 2, 2, 1], 9))["dense_operations"] == expected


@pytest.mark.parametrize(("kind", "gates"), [("lstm", 4), ("gru", 3)])
def test_recurrent_weights_count(kind, gates):
    results = cost(random_policy(kind=kind, hidden=[5]))
    assert results["dense_operations"] == gates * 5 * (4 + 5) + 5 * 2


def test_each_member_of_an_ensemble_counts():
    def operations(members):
        algorithm = {"name": "dqn", "variant": "phe", "members": members}
        env = {"id": "CartPole-v1"}
        run = train(algorithm=algorithm, env=env, network={"hidden": [8]}, total_steps=8)
        return cost(run.agent.policy)["dense_operations"]

    assert operations(4) - operations(3) == 4 * 8 + 8 * 2
