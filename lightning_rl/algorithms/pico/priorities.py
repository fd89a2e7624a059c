"""What the priority head is taught: `[B, N]` labels for the actions that the expert will take."""

import numpy as np

from lightning_rl.mapf.world import World


def progress(world: World, actions: np.ndarray) -> np.ndarray:
    """The paper's label: the agent gets nearer to its goal, or stays on it."""
    left = np.take_along_axis(world.cost_to_go(), actions[..., None], -1)[..., 0]
    return left < np.maximum(world.distance_left(), 1)


def right_of_way(world: World, actions: np.ndarray) -> np.ndarray:
    """The agent makes progress into a cell that another needed, and that other makes none."""
    options, advances = world.options(), progress(world, actions)
    needed = world.cost_to_go() < np.maximum(world.distance_left(), 1)[..., None]
    worlds, agents, wishes = np.nonzero(needed & ~advances[..., None])
    denied = np.zeros_like(world.occupant, bool)
    denied[worlds, options[worlds, agents, wishes]] = True
    targets = np.take_along_axis(options, actions[..., None], -1)[..., 0]
    return advances & np.take_along_axis(denied, targets, -1)


PRIORITY_LABELS = {"progress": progress, "right_of_way": right_of_way}
