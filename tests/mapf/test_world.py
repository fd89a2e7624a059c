"""The rules, rewards, observations and measures of the grid world."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse.csgraph import shortest_path

from lightning_rl.errors import InputError
from lightning_rl.mapf import find_faults, observation
from lightning_rl.mapf.grid import MOVES
from lightning_rl.mapf.instance import checked_instance, random_instance
from lightning_rl.mapf.move_features import CORRIDOR, TRAFFIC
from lightning_rl.mapf.sight import Sight
from lightning_rl.mapf.task import GridTask
from lightning_rl.mapf.world import World
from tests.support.grids import (
    DOWN,
    DOWN_LEFT,
    DOWN_RIGHT,
    LEFT,
    RIGHT,
    UP,
    WAIT,
    drawn,
    world_of,
)


def step(world, *actions, bonus=0.0):
    rewards, blocked = world.step(np.array([actions]), bonus)
    return rewards[0].tolist(), blocked[0].tolist()


@pytest.mark.parametrize(
    ("before", "actions", "after"),
    [
        ("01.", [RIGHT, RIGHT], ".01"),
        ("01 32", [RIGHT, DOWN, LEFT, UP], "30 21"),
        ("01", [RIGHT, LEFT], "01"),
        ("0.1", [RIGHT, LEFT], "0.1"),
        ("012#", [RIGHT, RIGHT, RIGHT], "012#"),
        ("01.23", [RIGHT, RIGHT, LEFT, LEFT], "01.23"),
        ("01.", [RIGHT, WAIT], "01."),
        ("0. ..", [UP], "0. .."),
        ("01 ..", [DOWN_RIGHT, DOWN_LEFT], "01 .."),
        ("01 ..", [DOWN_RIGHT, WAIT], ".1 .0"),
        ("0# ..", [DOWN_RIGHT], "0# .."),
    ],
    ids=[
        "following",
        "rotation",
        "swap",
        "shared cell",
        "queue at a wall",
        "failures spread",
        "into a waiting agent",
        "off the map",
        "crossing diagonals",
        "diagonal past an agent",
        "cutting a corner",
    ],
)
def test_moves_are_simultaneous(before, actions, after):
    world = world_of(before, diagonal=max(actions) > LEFT)
    step(world, *actions)
    assert world.points[0].tolist() == drawn(after).starts.tolist()


@pytest.mark.parametrize("diagonal", [False, True])
def test_random_actions_never_break_a_rule_in_any_world_of_a_batch(diagonal):
    rng = np.random.default_rng(0)
    instances = [random_instance(rng, size, 0.2, 12) for size in (4, 5, 6, 7)]
    world = World.of(instances, diagonal)
    history = [world.points]
    for _ in range(60):
        actions = rng.integers(9 if diagonal else 5, size=(4, 12))
        world.move(actions)
        moved = world.points - history[-1]
        assert np.array_equal(moved, MOVES[actions] * (world.outcomes == 0)[..., None])
        history.append(world.points)
    for instance, paths in zip(instances, np.stack(history, axis=1), strict=True):
        assert find_faults(instance.grid, instance.starts, paths[-1], paths, diagonal) == []
    assert world.tally.sum(0).min() > 100  # of moves, and of each kind of collision


def test_rewards_and_measures_of_an_episode_worked_by_hand():
    world = world_of("0.a ##. 1..")
    assert step(world, RIGHT, WAIT)[0] == pytest.approx([-0.3, 0])
    assert step(world, WAIT, RIGHT)[0] == pytest.approx([-0.5, -0.3])
    assert step(world, DOWN, LEFT)[0] == pytest.approx([-2, 0])
    assert step(world, RIGHT, WAIT, bonus=20)[0] == pytest.approx([20, 20])
    costs = {"makespan": 4, "sum_of_costs": 4 + 3, "moves": 4}
    collisions = {"agent_collisions": 0, "obstacle_collisions": 1}
    assert world.metrics(0) == {"success": True, **costs, **collisions}
    assert world.returns[0] == pytest.approx((40 - 3.1) / 2)


def test_success_needs_everyone_on_their_goal_at_the_same_moment():
    world = world_of("0a 1.")
    step(world, RIGHT, RIGHT)
    assert not world.solved[0]


@pytest.mark.parametrize(
    ("picture", "blocked"),
    [
        ("0.1.a", [0, 1]),
        ("1.0.b", [1, 0]),
        ("012ab", [0, 0, 1]),  # agent 1 is in agent 0's way in any case
        ("01a" + " .#." * 4 + " ...", [0, 0]),  # a detour of 10
        ("01a" + " .#." * 5 + " ...", [0, 1]),  # of 12
        ("0.....1a", [0, 0]),  # out of sight
        ("0.1 ... #2# ... b.a", [0, 0, 2]),
    ],
)
def test_resting_in_the_way_costs_one_for_each_agent_blocked(picture, blocked):
    world = world_of(picture)
    rewards, counts = step(world, *[WAIT] * len(blocked))
    assert counts == blocked
    resting = world.on_goal[0]
    assert np.array(rewards)[resting].tolist() == (-np.array(blocked)[resting]).tolist()


def path_length(walls, start, goal):
    points = np.argwhere(~walls)
    index = {tuple(point): number for number, point in enumerate(points)}
    if tuple(goal) not in index:
        return np.inf
    graph = np.abs(points[:, None] - points).sum(-1) == 1
    return shortest_path(graph, indices=index[tuple(start)])[index[tuple(goal)]]


def test_blocking_agrees_with_its_definition_on_random_maps():
    rng, total = np.random.default_rng(1), 0
    for _ in range(30):
        grid, starts, goals = random_instance(rng, 8, 0.3, 6)
        starts[3:] = goals[3:]
        if len(np.unique(starts, axis=0)) < 6:
            continue
        world = World.of([checked_instance(grid, starts, goals)])
        counts = step(world, *[WAIT] * 6)[1]
        for rester in range(3, 6):
            seen = np.abs(starts - starts[rester]).max(-1) <= 5
            expected = 0
            for other in np.flatnonzero(seen[:3]):
                walls = grid.copy()
                walls[tuple(starts[seen].T)] = True
                walls[tuple(starts[other])] = False
                around = path_length(walls, starts[other], goals[other])
                walls[tuple(starts[rester])] = False
                expected += around > path_length(walls, starts[other], goals[other]) + 10
            assert counts[rester] == expected
            total += expected
    assert total > 5


def test_the_window_shows_agents_goals_walls_and_the_cost_to_go():
    seen = world_of("0#a......b ..1.......").observe()
    window = seen.window[0, 0]

    def marked(channel):
        return (np.argwhere(window[..., channel]) - 5).tolist()

    assert marked(observation.AGENTS) == [[1, 2]]
    assert marked(observation.OWN_GOAL) == [[0, 2]]
    assert marked(observation.OTHER_GOALS) == [[0, 5]]  # clamped to the edge
    assert window[..., observation.OBSTACLES].sum() == 11 * 11 - 2 * 6 + 1
    assert (8 * window[6, 5:9, observation.COST_TO_GO]).tolist() == [-1, -2, -3, -2]
    assert seen.vector[0, 0, :3].tolist() == [0, 1, 4 / 16]
    assert seen.valid[0].tolist() == [[1, 0, 0, 1, 0], [1, 1, 1, 0, 1]]


def test_the_vector_tells_where_a_near_agent_wants_to_go():
    near = world_of("b01a").observe().vector[0, 0, 9:].reshape(5, 5, -1)
    assert np.argwhere(near.any(-1)).tolist() == [[2, 2], [2, 3]]
    assert near[2, 2, :5].argmax() == RIGHT
    assert near[2, 3, :5].argmax() == LEFT


def test_the_papers_observation_knows_nothing_of_the_way_to_the_goal():
    near, far = (world_of(f"0....{wall}.a ........").observe(Sight("paper", 5)) for wall in ".#")
    assert np.array_equal(near.window, far.window)
    assert near.vector.tolist() == far.vector.tolist() == [[[0, 1, 7 / 16]]]


@pytest.mark.parametrize("kind", ["window", "paper", "moves"])
def test_an_agent_outside_the_field_of_view_leaves_no_trace(kind):
    def seen(picture, side):
        view, vector, *_ = world_of(picture).observe(Sight(kind, side))
        return view[0, 0].tolist(), vector[0, 0].tolist()

    assert seen("b0...1.a", 7) == seen(".0.....a", 7)
    assert seen("b0...1.a", 9) != seen(".0.....a", 9)


def test_a_move_describes_its_corridor_and_the_traffic_in_it():
    move = world_of(".##### b0.1a2 .#####").observe(Sight("moves")).window[0, 0, RIGHT]
    assert move[CORRIDOR:TRAFFIC].tolist() == pytest.approx([1 / 3, 1, 1, 1])  # shut by agent 2
    first, together = move[TRAFFIC : TRAFFIC + 3], move[TRAFFIC + 8 : TRAFFIC + 11]
    assert first.tolist() == [1 / 2, 0, 1]
    assert (3 * together).tolist() == [1, 1, 0]


@pytest.mark.parametrize("density", [0.0, 0.3, 0.6, 1.0])
def test_generated_goals_are_distinct_and_reachable_even_with_no_room(density):
    rng = np.random.default_rng(0)
    for _ in range(20):
        grid, starts, goals = random_instance(rng, 6, density, 10)
        regions = ndimage.label(~grid)[0]
        assert regions[tuple(starts.T)].all()
        assert np.array_equal(regions[tuple(starts.T)], regions[tuple(goals.T)])
        assert len(np.unique(starts, axis=0)) == len(np.unique(goals, axis=0)) == 10


def test_the_default_task_is_the_papers_mix():
    rng = np.random.default_rng(0)
    grids = [GridTask().draw(rng).grid for _ in range(600)]
    assert np.mean([len(grid) == 10 for grid in grids]) == pytest.approx(0.5, abs=0.06)
    assert np.mean([grid.mean() for grid in grids]) == pytest.approx(0.5 / 3, abs=0.01)


def test_more_agents_than_cells_and_unknown_actions_are_refused():
    with pytest.raises(InputError, match="10 agents"):
        random_instance(np.random.default_rng(0), 3, 0.0, 10)
    with pytest.raises(InputError, match="from 0 to 4"):
        step(world_of("0."), 5)
