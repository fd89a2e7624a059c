"""Agent-steps a CPU second of the path-finding world: moves, rewards, resets and observations.

PIBT drives, so that agents reach their goals and the blocking check has work. Its time is left out.
"""

import time

import numpy as np

from lightning_rl.mapf.pibt import pibt_actions
from lightning_rl.mapf.task import MAX_STEPS, GridTask
from lightning_rl.mapf.world import World


def measure(agents: int, worlds: int, steps: int) -> float:
    rng, task = np.random.default_rng(0), GridTask(agents=agents, size=[20], density=0.2)
    world, seconds = World.of([task.draw(rng) for _ in range(worlds)]), 0.0
    for _ in range(steps):
        cost = world.cost_to_go()
        actions = pibt_actions(world, rng.random(cost.shape) - cost)
        start = time.process_time()
        world.step(actions)
        for index in np.flatnonzero(world.solved | (world.steps == MAX_STEPS)):
            world.reset(index, task.draw(rng))
        world.observe()
        seconds += time.process_time() - start
    return agents * worlds * steps / seconds


if __name__ == "__main__":
    measure(8, worlds=1, steps=1)  # compiles
    for agents in (8, 16, 32, 64):
        print(f"{agents} agents: {measure(agents, worlds=16, steps=1000):,.0f} agent-steps/s")
