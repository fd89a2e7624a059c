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
    shuffled,
    visibility,
)
from lightning_rl.mapf.instance import Instance, random_instance
from lightning_rl.mapf.negotiation import MoveNetwork, conflict_groups
from lightning_rl.mapf.network import PicoNetwork
from lightning_rl.mapf.sight import DEFAULT_SIGHT, Sight
from lightning_rl.mapf.world import World
from tests.support.grids import DOWN, LEFT, RIGHT, UP, WAIT, drawn, world_of

MOVES = Sight("moves")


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


def test_shuffled_priorities_are_the_same_ones_dealt_evenly():
    points = torch.randint(20, (2000, 4, 2), generator=torch.Generator().manual_seed(0))
    priority = torch.arange(4.0).expand(2000, 4)
    dealt = shuffled(priority, points)
    assert torch.equal(dealt.sort().values, priority)
    assert dealt.mean(0).tolist() == pytest.approx([1.5] * 4, abs=0.1)


def test_moves_are_grouped_by_agent_by_target_and_by_swap_within_their_own_world():
    points = torch.tensor([[(0, 0), (0, 1)]] * 2)
    agent, action = torch.tensor([0, 0, 1, 1, 2]), torch.tensor([WAIT, RIGHT, WAIT, LEFT, RIGHT])
    groups = conflict_groups(points, agent, action)
    pairs = (groups[:, None] == groups).permute(2, 0, 1).triu(1)
    assert [kind.nonzero().tolist() for kind in pairs] == [
        [[0, 1], [2, 3]],
        [[0, 3], [1, 2]],
        [[1, 3]],
    ]


def test_the_move_network_acts_the_same_on_a_map_that_is_turned():
    net, instance = network("priority", MOVES), drawn("0.#b .#1. a..2")
    turned = Instance(instance.grid.T.copy(), *(x[:, ::-1] for x in instance[1:]))
    seen = [World.of([each]).observe(MOVES) for each in (instance, turned)]
    one, other = (
        net(*(torch.tensor(x)[None] for x in each), net.initial_memory(1, 3))[0].policy
        for each in seen
    )
    torch.testing.assert_close(one, other[..., [WAIT, LEFT, DOWN, RIGHT, UP]])


def network(communication, sight=DEFAULT_SIGHT):
    torch.manual_seed(0)
    if sight.observation == "moves":
        return MoveNetwork(16, 4, 2, communication, sight.radius)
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


@pytest.mark.parametrize("communication", ["priority", "shuffled"])
@pytest.mark.parametrize("sight", [DEFAULT_SIGHT, MOVES], ids=["window", "moves"])
def test_a_chunk_gives_what_acting_step_by_step_gave_and_walls_get_no_probability(
    communication, sight
):
    rng, net = np.random.default_rng(0), network(communication, sight)
    world = World.of([random_instance(rng, 12, 0.2, 6) for _ in range(3)])
    memory, observations, acted = net.initial_memory(3, 6), [], []
    for _ in range(6):
        observations.append([torch.tensor(part)[None] for part in world.observe(sight)])
        heads, memory = net(*observations[-1], memory)
        acted.append(heads)
        world.move(rng.integers(5, size=(3, 6)))
    chunk = list(map(torch.cat, zip(*observations, strict=True)))
    heads, last = net(*chunk, net.initial_memory(3, 6))
    torch.testing.assert_close(list(heads), list(map(torch.cat, zip(*acted, strict=True))))
    torch.testing.assert_close(last, memory)
    assert torch.equal(heads.policy.softmax(-1) > 0, chunk[2])
