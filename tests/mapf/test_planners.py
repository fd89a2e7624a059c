"""The validator, and the planners against it and against brute force."""

import itertools

import numpy as np
import pytest

from lightning_rl.mapf import find_faults, solve
from lightning_rl.mapf.expert import Expert, expert_actions
from lightning_rl.mapf.grid import to_points
from lightning_rl.mapf.instance import random_instance
from lightning_rl.mapf.lacam import lacam
from lightning_rl.mapf.pibt import pibt_actions
from lightning_rl.mapf.play import play
from lightning_rl.mapf.task import GridTask
from lightning_rl.mapf.world import World
from tests.support.grids import DOWN, RIGHT, drawn, world_of


@pytest.mark.parametrize(
    ("pictures", "diagonal", "fault"),
    [
        (["01", "10"], False, "step 1: agents 0 and 1 pass through each other"),
        (["01 ..", ".. 10"], True, "step 1: agents 0 and 1 pass through each other"),
        (["0..", "..0"], True, "step 1: agent 0 jumps"),
        (["0. ..", ".. .0"], False, "step 1: agent 0 jumps"),
        (["0# ..", ".# .0"], True, "step 1: agent 0 cuts the corner of a wall"),
        (["0#", ".0"], False, "step 1: agent 0 is on a wall or off the map"),
    ],
)
def test_the_validator_names_each_broken_rule(pictures, diagonal, fault):
    paths = [drawn(picture).starts for picture in pictures]
    assert find_faults(drawn(pictures[0]).grid, *paths, paths, diagonal) == [fault]


def test_the_validator_checks_shared_cells_and_both_ends():
    assert find_faults(*drawn("0a1"), [[(0, 1), (0, 1)]]) == [
        "the paths do not begin at the starts",
        "the paths do not end at the goals",
        "step 0: agents 0 and 1 share a cell",
    ]


def shortest_makespan(grid, starts, goals):
    """Breadth-first search over joint positions; None if the goals cannot be reached."""
    free = set(map(tuple, np.argwhere(~grid).tolist()))
    near = {a: [b for b in free if abs(a[0] - b[0]) + abs(a[1] - b[1]) <= 1] for a in free}
    start, goal = (tuple(map(tuple, points.tolist())) for points in (starts, goals))
    frontier, seen, steps = {start}, {start}, 0
    while frontier and goal not in frontier:
        frontier = {
            after
            for now in frontier
            for after in itertools.product(*map(near.get, now))
            if after not in seen
            and len(set(after)) == len(after)
            and len(set(map(frozenset, zip(now, after, strict=True)))) == len(after)
        }
        seen |= frontier
        steps += 1
    return steps if frontier else None


def test_lacam_solves_exactly_the_tiny_cases_that_brute_force_can():
    rng, solvable = np.random.default_rng(0), []
    for _ in range(150):
        instance = random_instance(rng, 3, 0.3, rng.integers(2, 5))
        best = shortest_makespan(*instance)
        # With this budget, only a proof that there is no plan ends the search in time.
        plan = solve(*instance, "lacam", max_steps=10**5, search_budget=10**12)
        assert plan.solved == (best is not None)
        if plan.solved:
            assert find_faults(*instance, plan.paths) == []
            assert plan.makespan >= best
        solvable.append(plan.solved)
    assert 20 < sum(solvable) < 130


@pytest.mark.parametrize("diagonal", [False, True])
def test_lacam_plans_for_crowds_are_valid_and_shortening_only_helps(diagonal):
    rng, losses = np.random.default_rng(0), []
    for seed in range(8):
        instance = random_instance(rng, 12, 0.1, 40)
        world = World.of([instance], diagonal)
        plans = [lacam(world, 0, np.random.default_rng(seed), 999, 9999, b) for b in (0, 2000)]
        for plan in plans:
            assert find_faults(*instance, to_points(plan, 12), diagonal) == []
        resting = [(plan[1:] == plan[-1]) & (plan[:-1] == plan[-1]) for plan in plans]
        losses.append([(~rests).sum() for rests in resting])
        assert losses[-1][1] <= losses[-1][0]
        assert len(plans[1]) <= len(plans[0])
    raw, shortened = np.sum(losses, axis=0)
    assert shortened < 0.9 * raw


def test_lacam_backs_out_of_a_dead_end_where_pibt_is_stuck():
    instance = drawn(".####### ......01 .#######", goals={0: (1, 7), 1: (1, 6)})
    assert solve(*instance, "lacam", search_budget=30).solved
    assert not solve(*instance, "pibt").solved


def test_lacam_gives_up_within_its_budget_and_its_step_limit():
    for limit in ({"search_budget": 3}, {"max_steps": 4}):
        plan = solve(*drawn("0....a"), "lacam", **limit)
        assert (plan.solved, plan.paths.tolist()) == (False, [[[0, 0]]])
    assert solve(*drawn("0....a"), "lacam", max_steps=5, search_budget=5).solved


@pytest.mark.parametrize("diagonal", [False, True])
def test_pibt_makes_any_preferences_collision_free(diagonal):
    rng = np.random.default_rng(0)
    world = World.of([random_instance(rng, 6, 0.15, 24) for _ in range(10)], diagonal)
    for _ in range(40):
        world.move(pibt_actions(world, rng.random(world.options().shape)))
    moves, walls, agents = world.tally.sum(0)
    assert (walls, agents) == (0, 0)
    assert moves > 2000


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_experts_actions_are_collision_free(diagonal):
    rng = np.random.default_rng(0)
    task = GridTask(agents=24, layouts=["maze", "random"], size=[9], lifelong=0.5)
    world = World.of([task.draw(rng) for _ in range(10)], diagonal)
    for step in range(40):
        world.move(expert_actions(world, 5, rng, samples=2)[step % 2])
    moves, walls, agents = world.tally.sum(0)
    assert (walls, agents) == (0, 0)
    assert moves > 2000


def test_the_expert_backs_out_of_a_dead_end():
    world = world_of(".####### ......01 .#######", goals={0: (1, 7), 1: (1, 6)})
    (outcome,) = play(world, Expert(np.random.default_rng(0)), max_steps=20)
    assert outcome.metrics["success"]


def test_a_route_loses_its_detour_and_a_step_for_each_agent_at_rest_or_oncoming_in_sight():
    world = world_of("0.1.2a .####. ......", goals={2: (0, 1)})
    assert world.route_costs(radius=5)[0, 0, [RIGHT, DOWN]].tolist() == [2, 4]
    assert world.route_costs(radius=3)[0, 0, RIGHT] == 1


def test_the_most_urgent_agent_pushes_the_others_along():
    world = world_of("210.")
    world.away[0, 2] = 1
    scores = np.array([[[1, 0, 0, 0, 0], [1, 0, 0, 0, 0], [0, 0, 1, 0, 0]]])
    assert pibt_actions(world, scores).tolist() == [[RIGHT] * 3]
