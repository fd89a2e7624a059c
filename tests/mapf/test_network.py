"""Clustering, messages, and the network's memory."""

import numpy as np
import pytest
import torch

from lightning_rl.mapf.communication import (
    HIGH,
    LOW,
    UNDEFINED,
    average_neighbours,
    cluster,
    relay_through_leaders,
    visibility,
)
from lightning_rl.mapf.instance import random_instance
from lightning_rl.mapf.network import PicoNetwork
from lightning_rl.mapf.world import World
from tests.support.grids import world_of


def in_a_row(*columns):
    return visibility(torch.tensor([(0, column) for column in columns]))


def roles_over(steps, visible, priority, roles):
    visible, priority = (
        visible.expand(steps, 1, -1, -1),
        torch.tensor(priority).expand(steps, 1, -1),
    )
    return cluster(visible, priority, torch.tensor([roles]))[:, 0].tolist()


def test_agents_see_five_cells_each_way():
    visible = visibility(torch.tensor([(0, 0), (5, 5), (6, 0)]))
    assert visible.tolist() == [[1, 1, 0], [1, 1, 1], [0, 1, 1]]


def test_a_chain_elects_its_best_and_an_agent_left_waiting_two_steps():
    history = roles_over(4, in_a_row(0, 5, 10), [3.0, 2.0, 1.0], [UNDEFINED] * 3)
    assert history == [[HIGH, 1, 1], [HIGH, LOW, 2], [HIGH, LOW, HIGH], [HIGH, LOW, LOW]]


def test_a_tie_demotes_one_of_two_leaders_and_a_lone_follower_starts_again():
    history = roles_over(2, in_a_row(0, 1, 20), [1.0, 1.0, 0.0], [HIGH, HIGH, LOW])
    assert history == [[HIGH, LOW, UNDEFINED], [HIGH, LOW, HIGH]]


def test_messages_go_up_to_leaders_and_back_down():
    visible, messages = in_a_row(0, 5, 10, 30), torch.tensor([[2.0], [4.0], [12.0], [7.0]])
    high = torch.tensor([True, False, True, False])
    assert relay_through_leaders(visible, high, messages).flatten().tolist() == [3, 5.5, 8, 7]
    assert average_neighbours(visible, messages).flatten().tolist() == [3, 6, 8, 7]


def network(communication):
    torch.manual_seed(0)
    return PicoNetwork([4], 1, 16, 4, communication, diagonal=False)


@pytest.mark.parametrize(
    ("communication", "hears"), [("priority", True), ("average", True), ("none", False)]
)
def test_gradients_reach_a_sender_in_sight_and_no_other(communication, hears):
    net = network(communication)
    window, vector, *rest = (torch.tensor(x)[None] for x in world_of("0.1.......2").observe())
    heads, _ = net(window, vector.requires_grad_(), *rest, net.initial_memory(1, 3))
    heads.value[0, 0, 0].backward()
    assert vector.grad[0, 0].any(-1).tolist() == [True, hears, False]


def test_a_chunk_gives_what_acting_step_by_step_gave_and_walls_get_no_probability():
    rng, net = np.random.default_rng(0), network("priority")
    world = World.of([random_instance(rng, 12, 0.2, 6) for _ in range(3)])
    memory, observations, acted = net.initial_memory(3, 6), [], []
    for _ in range(6):
        observations.append([torch.tensor(part)[None] for part in world.observe()])
        heads, memory = net(*observations[-1], memory)
        acted.append(heads)
        world.move(rng.integers(5, size=(3, 6)))
    chunk = list(map(torch.cat, zip(*observations, strict=True)))
    heads, last = net(*chunk, net.initial_memory(3, 6))
    torch.testing.assert_close(list(heads), list(map(torch.cat, zip(*acted, strict=True))))
    torch.testing.assert_close(last, memory)
    assert torch.equal(heads.policy.softmax(-1) > 0, chunk[2])
