"""Generated maps, users' maps, and mixes of them."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from lightning_rl.errors import InputError
from lightning_rl.mapf import GridEnv
from lightning_rl.mapf.instance import checked_instance
from lightning_rl.mapf.task import GridTask
from lightning_rl.schema import parse


def draws(count, **task):
    rng, task = np.random.default_rng(0), parse(GridTask, task)
    return [task.draw(rng) for _ in range(count)]


def write_map(path, *rows):
    Path(path).parent.mkdir(exist_ok=True)
    header = f"type octile\nheight {len(rows)}\nwidth {len(rows[0])}\nmap\n"
    Path(path).write_text(header + "\n".join(rows))


@pytest.mark.parametrize("size", [5, 6, 7, 12, 21])
@pytest.mark.parametrize(
    ("layout", "cells"), [({"kind": "maze", "density": 1}, 2), ("rooms", 2), ("warehouse", 3)]
)
def test_a_layout_is_connected_and_has_room_for_the_most_agents_it_accepts(layout, cells, size):
    for instance in draws(15, layouts=[layout], size=size, agents=size**2 // cells):
        assert instance.grid.shape == (size, size)
        assert instance.grid.any()
        assert ndimage.label(~instance.grid)[1] == 1
        checked_instance(*instance)


def test_a_maze_is_a_third_walls_with_corridors_dead_ends_and_loops():
    for grid, _, _ in draws(10, layouts="maze", size=21):
        ways = ndimage.convolve(1 - grid, [[0, 1, 0], [1, 0, 1], [0, 1, 0]], mode="constant")[~grid]
        assert 1 / 3 <= grid.mean() < 0.37
        assert np.mean(ways == 2) > 0.4
        assert (ways == 1).any()
        assert ways.sum() / 2 > len(ways)  # more edges than a tree has


def test_layouts_and_maps_are_mixed_evenly_each_with_its_own_size():
    write_map("maps/wide.map", "..@.", "....")
    write_map("maps/TALL.MAP", "..", "@.", "..")
    Path("maps/._wide.map").write_text("not a map")
    layouts = ["maze", {"kind": "random", "size": 4}]
    instances = draws(200, layouts=layouts, maps="maps", size=7, agents=3)
    shapes, counts = np.unique([x.grid.shape for x in instances], axis=0, return_counts=True)
    assert shapes.tolist() == [[2, 4], [3, 2], [4, 4], [7, 7]]
    assert counts.min() > 30
    for instance in instances:
        checked_instance(*instance)


def test_there_is_a_warning_if_a_map_is_mixed_with_others_or_too_long_for_an_episode():
    write_map("long.map", "." * 60)
    assert list(GridTask(maps=["long.map"]).warnings(steps=60)) == []
    mixed, short = GridTask(maps=["long.map"], layouts=["maze", "rooms"]).warnings(steps=10)
    assert "1 in every 3 episodes" in mixed
    assert "env.max_episode_steps=" in short


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"maps": "small.map"}, "small.map has 3 free cells, too few for 8 agents"),
        ({"maps": "missing.map"}, "cannot read missing.map"),
        ({"maps": "empty"}, "empty holds no .map file"),
        ({"maps": "small.map", "agents": 2, "size": 9}, "takes env.kwargs.size"),
        ({"layouts": "rooms", "density": 0.2}, "takes env.kwargs.density"),
        ({"layouts": [{"kind": "rooms", "density": 0.2}]}, "rooms layout has no density"),
        ({"layouts": []}, "neither layouts nor maps"),
        ({"layouts": "mase"}, "did you mean 'maze'"),
        ({"layouts": "maze", "size": 9, "agents": 41}, "too few free cells"),
        ({"layouts": "maze", "size": 4}, "from 5 up"),
        ({"maps": "small.map", "size": 9, "density": 0}, "size=null env.kwargs.density=null"),
        ({"lifelong": True, "finish_bonus": 1}, "has no effect"),
        ({"field_of_view": 8}, "must be odd"),
    ],
)
def test_a_task_that_cannot_be_drawn_is_refused_before_any_episode(task, message):
    write_map("small.map", ".@", "..")
    Path("empty").mkdir()
    with pytest.raises(InputError, match=message):
        GridEnv(**task)
