"""Small path-finding instances, drawn as text."""

import numpy as np

from lightning_rl.mapf.instance import Instance
from lightning_rl.mapf.world import World

WAIT, UP, RIGHT, DOWN, LEFT, UP_RIGHT, DOWN_RIGHT, DOWN_LEFT, UP_LEFT = range(9)


def drawn(picture, goals=None):
    """Rows split by spaces: `#` is a wall, digits are agents, and `a` is the goal of agent 0.

    An agent with no letter, and no entry in `goals`, starts on its goal.
    """
    cells = np.array([list(row) for row in picture.split()])
    starts = [np.argwhere(cells == digit)[0] for digit in "0123456789" if digit in cells]
    ends = [
        np.argwhere(cells == letter)[0] if letter in cells else (goals or {}).get(agent, start)
        for agent, (letter, start) in enumerate(zip("abcdefghij", starts, strict=False))
    ]
    return Instance(cells == "#", np.array(starts), np.array(ends))


def world_of(picture, goals=None, diagonal=False):
    return World.of([drawn(picture, goals)], diagonal)
