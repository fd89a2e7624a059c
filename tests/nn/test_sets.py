"""The encoders of sets, graphs and text."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.observed_space import observed_space
from lightning_rl.nn import sets
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.cost import CostMeter
from lightning_rl.nn.encoders import build_encoder
from tests.support.envs import OBSERVATION_SPACES

pytestmark = pytest.mark.quick
PADDED = OBSERVATION_SPACES["padded"]
GRAPH = spaces.Graph(spaces.Discrete(2), spaces.Discrete(2))


def policy_for(space, max_items=64, **network):
    torch.manual_seed(0)
    space = observed_space(space, EnvConfig(id="none", max_items=max_items))
    return ActorCriticPolicy(space, spaces.Discrete(3), NetworkConfig(**network))


def encoded(policy, observations):
    return torch.tensor(np.array([policy.observations.encode(x) for x in observations]))


def values(policy, observations):
    return policy.value(encoded(policy, observations), policy.initial_state(len(observations)))


def shuffled(observation, generator):
    nodes, edges, links = observation["roads"]
    order = generator.permutation(len(nodes))
    if edges is not None:
        edge_order = generator.permutation(len(edges))
        edges, links = edges[edge_order], order.argsort()[links[edge_order]]
    items = tuple(generator.permutation(np.array(observation["items"])))
    return observation | {"items": items, "roads": spaces.GraphInstance(nodes[order], edges, links)}


@pytest.mark.parametrize("normalize", ["auto", True, False, {"items": True}])
def test_neither_order_nor_padding_matters_even_to_the_statistics(normalize):
    PADDED.seed(0)
    given, generator = [PADDED.sample() for _ in range(20)], np.random.default_rng(0)
    results = []
    for room, observations in ((64, given), (30, [shuffled(x, generator) for x in given])):
        policy = policy_for(PADDED, room, normalize_observations=normalize)
        policy.normalizer.update(encoded(policy, observations))
        results.append(values(policy, observations))
    torch.testing.assert_close(*results, atol=1e-3, rtol=0)
    assert results[0].std() > 0.01


def graph(labels, links=(), kinds=None):
    links = np.array(links, int).reshape(-1, 2)
    return spaces.GraphInstance(np.array(labels), np.array(kinds or [0] * len(links)), links)


@pytest.mark.parametrize(
    ("space", "first", "second"),
    [
        (spaces.Sequence(spaces.Discrete(2)), (0, 1), (0, 1, 0, 1)),
        (spaces.Sequence(spaces.Box(-1, 1, (1,))), (), ([0.0],)),
        (GRAPH, graph([0, 1], [(0, 1)]), graph([0, 1], [(1, 0)])),
        (GRAPH, graph([0, 1], [(0, 1)]), graph([0, 1], [(0, 1)], [1])),
        (GRAPH, graph([0, 1], [(0, 1)]), graph([0, 1], [(0, 1), (0, 1)])),
        (GRAPH, graph([0, 1]), graph([0, 1], [(0, 0)])),
        (GRAPH, graph([0] * 3, [(0, 1), (1, 2)]), graph([0] * 3, [(0, 1), (0, 2)])),
        (spaces.Text(20), "the grey key", "the green key"),
    ],
)
def test_counts_directions_kinds_and_words_are_told_apart(space, first, second):
    one, other = values(policy_for(space), [first, second])
    assert abs(one - other) > 1e-3


def test_skipping_the_padding_changes_no_output_or_gradient(monkeypatch):
    PADDED.seed(1)
    codec = ObservationCodec(PADDED)
    x = torch.tensor(np.array([codec.encode(PADDED.sample()) for _ in range(4)])).double()
    (encoder,), _ = build_encoder(codec, NetworkConfig())
    results = []
    for pool in (sets.pool_filled_op, sets.pool):
        monkeypatch.setattr(sets, "pool_filled_op", pool)
        output = encoder.double()(x)
        results.append([output, *torch.autograd.grad(output.square().sum(), encoder.parameters())])
    torch.testing.assert_close(*results)


def test_the_cost_of_acting_counts_each_item():
    def operations(count):
        policy = policy_for(spaces.Sequence(spaces.Discrete(2)))
        meter = CostMeter(policy)
        meter.measure(encoded(policy, [(0,) * count]), policy.initial_state(1))
        return meter.results()["dense_operations"]

    assert operations(3) - operations(2) == 3 * 64 + 64 * 64
