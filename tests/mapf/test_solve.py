"""`solve`, from Python and from the command line, and the files that it reads."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lightning_rl.cli import main
from lightning_rl.errors import InputError
from lightning_rl.mapf import find_faults, read_movingai, solve
from lightning_rl.mapf.instance import random_instance
from lightning_rl.mapf.shipped import DEFAULT_POLICY
from lightning_rl.mapf.solving import solve_worlds
from lightning_rl.mapf.task import GridTask
from lightning_rl.mapf.world import World
from tests.support.grids import drawn

MAP = "type octile\nheight 3\nwidth 5\nmap\n.G.@.\nS.T@W\n...O.\n"
SCEN = "version 1\n0\tm.map\t5\t3\t0\t0\t2\t2\t2.8\n0\tm.map\t5\t3\t1\t2\t2\t0\t2.4\n"
FILES = ["--map", "m.map", "--scen", "m.scen", "--agents", "2"]


def read(map_text=MAP, scenario_text=SCEN, agents=2, encoding="utf-8"):
    Path("m.map").write_bytes(map_text.encode(encoding))
    Path("m.scen").write_bytes(scenario_text.encode(encoding))
    return read_movingai("m.map", "m.scen", agents)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("old", "new"),
    [("", ""), ("\n", "\r\n"), ("\n", "\r"), ("\t", "  "), ("\n", " \n\n"), ("m.map", "my é.map")],
)
def test_files_are_read_as_meant_with_x_as_the_column(old, new, encoding):
    instance = read(MAP.replace(old, new), SCEN.replace(old, new), encoding=encoding)
    for found, expected in zip(instance, drawn("0.b#. ..### .1a#."), strict=True):
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("height 3", "height three", "m.map, line 2: height must be a whole number"),
        ("height 3", "height 4", "m.map, line 7: the map has 3 rows"),
        ("height 3", "height 2", "m.map, line 7: the map has 3 rows"),
        ("height 3", "height 99999", "m.map, line 4: .* size limit of 2,048"),
        ("width 5\n", "", "m.map, line 3: a .map begins with"),
        ("S.T@W", "S.T@", "m.map, line 6: the row has 4 cells"),
        ("S.T@W", "S.#@W", "m.map, line 6: character 3, '#'"),
        (MAP, "", "m.map, line 1: the file is empty"),
        ("version 1\n", "", "m.scen, line 1: a .scen begins with"),
        ("\t2.4", "", "m.scen, line 3: found 8 fields"),
        ("5\t3\t1", "3\t5\t1", "m.scen, line 3: .* width 3 and height 5"),
        ("3\t1\t2", "3\t1.5\t2", "m.scen, line 3: start x must be a whole number"),
        ("3\t1\t2", "3\t3\t2", r"m.scen, line 3: .* start \(row 2, column 3\) is on a wall"),
        ("3\t1\t2", "3\t-1\t2", "m.scen, line 3: .* is outside"),
        ("3\t1\t2", "3\t0\t0", "m.scen, line 3: .* also the start of agent 0"),
        ("2\t0\t2.4", "2\t2\t2.4", "m.scen, line 3: .* also the goal of agent 0"),
        ("2\t2\t2.8", "4\t0\t2.8", "m.scen, line 2: .* cut its goal off"),
        (SCEN, SCEN.rsplit("\n", 2)[0], "m.scen, line 2: the file ends after 1 agents; 2 were"),
    ],
)
def test_a_faulty_file_is_refused_naming_the_line(old, new, message):
    with pytest.raises(InputError, match=message):
        read(MAP.replace(old, new), SCEN.replace(old, new))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": [[0, 2]]}, "array of booleans"),
        ({"starts": [(0, 0.5)]}, "whole numbers"),
        ({"starts": []}, "one or more"),
        ({"goals": [(0, 0), (0, 1)]}, "1 starts and 2 goals"),
        ({"starts": [(0, 0)] * 3, "goals": [(0, 1)] * 3}, "2 free cells, too few for 3 agents"),
        ({"grid": np.zeros((1, 3000))}, "size limit"),
        ({"solver": "LaCAM*"}, "did you mean 'lacam'"),
        ({"solver": 3}, "trained by pico"),
        ({"max_steps": 0}, "max_steps"),
        ({"diagonal": True}, "trained without diagonal"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        solve(**drawn("0a")._asdict() | change)


@pytest.mark.parametrize(
    ("solver", "shield"), [("policy", True), ("policy", False), ("pibt", True), ("lacam", True)]
)
def test_every_solver_gives_a_valid_plan_that_its_seed_repeats(solver, shield):
    instance = random_instance(np.random.default_rng(0), 12, 0.1, 16)
    plan, again, other = (solve(*instance, solver, shield, seed=seed) for seed in (0, 0, 1))
    assert plan.solved
    assert find_faults(*instance, plan.paths) == []
    assert np.array_equal(plan.paths, again.paths)
    assert not np.array_equal(plan.paths, other.paths)
    assert plan.agent_collisions == 0 or not shield
    off_goal = (plan.paths != instance.goals).any(-1)
    assert plan.sum_of_costs == sum(len(np.trim_zeros(steps, "b")) for steps in off_goal.T)
    assert plan.moves == np.diff(plan.paths, axis=0).any(-1).sum()
    assert plan.makespan == len(plan.paths) - 1
    at_home = solve(instance.grid, instance.goals, instance.goals, solver, shield)
    assert (at_home.solved, at_home.makespan) == (True, 0)


def test_the_shipped_policy_is_small_and_succeeds_alone_in_mazes():
    assert DEFAULT_POLICY.stat().st_size <= 2_000_000
    streams = [np.random.default_rng(seed) for seed in range(10)]
    task = GridTask(agents=32, layouts=["maze"], size=[19])
    world = World.of([task.draw(stream) for stream in streams])
    outcomes = solve_worlds(world, streams, "policy", shield=False, max_steps=128)
    assert sum(outcome.metrics["success"] for outcome in outcomes) >= 7


def test_the_command_writes_paths_costs_and_an_animation(capfd):
    instance = read()
    assert main(["solve", *FILES, "--out", "plan.json", "--video", "plan.gif", "--json"]) == 0
    printed, saved = json.loads(capfd.readouterr().out), json.loads(Path("plan.json").read_text())
    assert find_faults(*instance, saved.pop("paths")) == []
    assert printed == saved
    with Image.open("plan.gif") as film:
        assert film.n_frames == printed["makespan"] + 1


def test_the_command_says_when_it_fails_and_never_overwrites_its_input(capsys):
    read()
    assert main(["solve", *FILES, "--solver", "pibt", "--max-steps", "1"]) == 0
    assert "Not solved" in capsys.readouterr().out
    assert main(["solve", *FILES, "--out", "m.map"]) == 2
    assert Path("m.map").read_text() == MAP
