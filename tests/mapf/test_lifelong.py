"""Lifelong goals: the rules, `solve_lifelong`, the env and the command."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lightning_rl.cli import main
from lightning_rl.errors import InputError
from lightning_rl.mapf import GridEnv, find_faults, solve_lifelong
from lightning_rl.mapf.instance import random_instance
from lightning_rl.mapf.lifelong import checked_lifelong, with_random_goals
from lightning_rl.mapf.render import frames
from lightning_rl.mapf.task import GridTask
from lightning_rl.mapf.validation import count_goals
from tests.mapf.test_solve import FILES, read
from tests.support.grids import LEFT, RIGHT, drawn

ROW = drawn("0..#.")[:2]


@pytest.mark.parametrize("solver", ["pibt", "policy"])
def test_one_goal_counts_a_step_and_an_agent_keeps_its_last(solver):
    goals = [[(0, 0), (0, 2), (0, 2), (0, 1)]]
    plan = solve_lifelong(*ROW, goals, steps=8, solver=solver)
    assert plan.paths[:, 0, 1].tolist() == [0, 0, 1, 2, 2, 1, 1, 1, 1]
    assert (plan.goals_reached, plan.throughput, plan.out_of_goals) == (4, 0.5, 1)
    assert count_goals(goals, plan.paths) == [4]


def test_lists_may_differ_in_length_and_share_goals():
    grid, starts, _ = drawn("0.. ..1")
    plan = solve_lifelong(grid, starts, [[(0, 1)], [(0, 1), (1, 2)] * 20], 12, "pibt")
    assert plan.reached[0] == plan.out_of_goals == 1
    assert plan.reached[1] > 2


def test_an_agent_with_no_goals_left_clears_a_dead_end_that_another_needs():
    grid, starts, _ = drawn("0...1 ..... ##.## ##.##")
    plan = solve_lifelong(grid, starts, [[(3, 2)], [(0, 0), (3, 2), (0, 4)] * 20], 64)
    assert plan.reached[0] == 1
    assert plan.reached[1] > 6


def test_plans_are_valid_and_the_shielded_policy_beats_pibt_in_mazes():
    task, totals = GridTask(agents=48, layouts=["maze"], size=[19], lifelong=True), []
    for seed in range(3):
        instance = task.draw(np.random.default_rng(seed))
        plans = [solve_lifelong(*instance, 128, solver) for solver in ("policy", "pibt")]
        for plan in plans:
            assert plan.paths.shape == (129, 48, 2)
            assert find_faults(*instance, plan.paths) == []
            assert count_goals(instance.goals, plan.paths) == plan.reached.tolist()
            assert plan.agent_collisions == plan.out_of_goals == 0
        totals.append([plan.goals_reached for plan in plans])
    policy, pibt = np.sum(totals, axis=0)
    assert policy > pibt


def test_random_goals_are_reachable_never_repeat_at_once_and_do_not_depend_on_the_length():
    instance = random_instance(np.random.default_rng(0), 8, 0.4, 12)
    short, long = (with_random_goals(np.random.default_rng(1), instance, n) for n in (5, 50))
    checked_lifelong(*long)
    assert np.array_equal(long.goals[:, :5], short.goals)
    assert np.array_equal(long.goals[:, 0], instance.goals)
    changes = np.diff(long.goals, axis=1).any(-1)
    assert (changes.all(-1) | ~changes.any(-1)).all()  # an agent may be walled into one cell
    assert changes.mean() > 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"goals": []}, "the goal list is empty"),
        ({"goals": np.zeros((1, 0, 2))}, "agent 0: its goal list is empty"),
        ({"goals": [[(0, 1), (0, 3)]]}, r"agent 0: its goal 1 \(row 0, column 3\) is on a wall"),
        ({"goals": [[(0, 1), (0, 4)]]}, "its goal 1 .* is out of reach"),
        ({"goals": [[(0, 1), (-1, -1)]]}, "its goal 1 .* is outside"),
        ({"goals": [[(0, 1.5)]]}, "whole numbers"),
        ({"goals": [[(0, 10**400)]]}, "array of numbers"),
        ({"goals": [(0, 1)]}, "its goal list must be one or more"),
        ({"goals": None}, r"goals must be \[N, K, 2\]"),
        ({"goals": [[(0, 1)]] * 2}, "1 starts and 2 goal lists"),
        ({"starts": [(0, 3)]}, "its start .* is on a wall"),
        ({"steps": 0}, "steps must be"),
        ({"steps": 10**9}, "size limit"),
        ({"solver": "lacam"}, "lacam plans for fixed goals"),
    ],
)
def test_bad_arguments_are_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        solve_lifelong(**{"grid": ROW[0], "starts": ROW[1], "goals": [[(0, 1)]]} | change)


def test_the_env_rewards_each_goal_shows_the_next_and_ends_only_on_time():
    env = GridEnv(agents=1, lifelong=True, max_steps=3)
    env.reset(options={"instance": (*ROW, [[(0, 1), (0, 0), (0, 2)]])})
    steps = [env.step({"agent_0": action}) for action in (RIGHT, LEFT, RIGHT)]
    seen, rewards, terminated, truncated, infos = (
        [step[part]["agent_0"] for step in steps] for part in range(5)
    )
    assert [observation["vector"][1] for observation in seen] == [-1, 1, 1]
    assert rewards == pytest.approx([5, 5, -0.3])
    assert (terminated, truncated) == ([False] * 3, [False, False, True])
    assert infos[-1]["metrics"]["throughput"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(("goals", "ends"), [([(0, 1)], True), ([[(0, 1), (0, 2)]], False)])
def test_a_partly_lifelong_env_takes_either_kind_of_instance(goals, ends):
    env = GridEnv(agents=1, lifelong=0.5)
    env.reset(options={"instance": (*ROW, goals)})
    assert env.step({"agent_0": RIGHT})[2] == {"agent_0": ends}


def test_a_video_frames_the_goal_of_the_moment():
    instance = checked_lifelong(*ROW, [[(0, 1), (0, 2)]])
    pictures = frames(instance, np.array([[(0, 0)], [(0, 1)], [(0, 2)]]))
    corners = [np.asarray(picture)[1, [1, 25, 49]].astype(bool).tolist() for picture in pictures]
    assert corners == [[0, 1, 0], [0, 0, 1], [0, 0, 1]]


def test_the_command_saves_a_plan_whose_goals_replay_it(capfd):
    grid, starts, first = read()
    command = ["solve", *FILES, "--lifelong", "--steps", "20"]
    assert main([*command, "--out", "plan.json", "--video", "plan.gif", "--json"]) == 0
    printed, saved = json.loads(capfd.readouterr().out), json.loads(Path("plan.json").read_text())
    assert find_faults(grid, starts, saved["goals"], saved["paths"]) == []
    assert [own[0] for own in saved["goals"]] == first.tolist()
    assert sum(count_goals(saved["goals"], saved["paths"])) == printed["goals_reached"] > 0
    with Image.open("plan.gif") as video:
        assert video.n_frames > 2
    assert main([*command, "--goals", "plan.json", "--out", "again.json"]) == 0
    assert f"reached {printed['goals_reached']} goals in 20 steps" in capfd.readouterr().out
    assert json.loads(Path("again.json").read_text()) == saved


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", ["--lifelong"], "goals.json: the goal list is empty"),
        ("[[[0, 1]], [[0, 3]]]", ["--lifelong"], "goals.json: agent 1: its goal 0 (row 0"),
        ("0,1", ["--lifelong"], "goals.json is not JSON"),
        ("[]", ["--lifelong", "--out", "goals.json"], "named twice"),
        ("[]", [], "--goals is for --lifelong"),
    ],
)
def test_the_command_refuses_a_bad_goal_file(text, flags, message, capsys):
    read()
    Path("goals.json").write_text(text, encoding="utf-8-sig")
    assert main(["solve", *FILES, "--goals", "goals.json", *flags]) == 2
    assert message in capsys.readouterr().err
