"""Many grid worlds stepped together. Arrays are `[B, N, ...]`: worlds, then agents."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from lightning_rl.errors import InputError
from lightning_rl.mapf import dynamics, observation
from lightning_rl.mapf.grid import (
    NONE,
    WAIT,
    count_actions,
    distance_table,
    successor_table,
    to_cells,
    to_points,
)
from lightning_rl.mapf.instance import Instance

MOVE_REWARD = -0.3
ARRIVAL_REWARD = 0.0
IDLE_REWARD = -0.5
COLLISION_REWARD = -2.0
BLOCKING_REWARD = -1.0  # for each agent blocked

COSTS = ("makespan", "sum_of_costs", "moves", "agent_collisions", "obstacle_collisions")


class Observation(NamedTuple):
    window: np.ndarray  # [B, N, 11, 11, 5]
    vector: np.ndarray  # [B, N, features]
    valid: np.ndarray  # [B, N, actions]: leads to no wall; an agent's cell may yet be vacated
    points: np.ndarray  # [B, N, 2]: decides who can talk to whom, and is no input to the network


@dataclass(eq=False)
class World:
    """The whole state of a batch of worlds. Smaller maps are walled in to the common size."""

    walls: np.ndarray  # [B, H, W]
    successors: np.ndarray  # [B, cells, actions]
    occupant: np.ndarray  # [B, cells]
    distances: np.ndarray  # [B, N, cells]
    cells: np.ndarray  # [B, N]
    goals: np.ndarray  # [B, N]
    last_moves: np.ndarray  # [B, N]: the last action, or WAIT if it failed
    outcomes: np.ndarray  # [B, N]: of the last action, as in `dynamics`
    away: np.ndarray  # [B, N]: steps since the agent was last on its goal
    arrivals: np.ndarray  # [B, N]: the step since which it has been on its goal, or else `steps`
    steps: np.ndarray  # [B]
    tally: np.ndarray  # [B, 3]: moves made, moves into a wall, and moves that met an agent
    returns: np.ndarray  # [B]: the mean over agents of the rewards that `step` has given

    @classmethod
    def of(
        cls,
        instances: Sequence[Instance],
        diagonal: bool = False,
        shape: tuple[int, int] | None = None,
    ) -> Self:
        """A world for each instance; all have the same number of agents."""
        height, width = shape or np.max([each.grid.shape for each in instances], axis=0).tolist()
        worlds, agents, size = len(instances), len(instances[0].starts), height * width
        by_agent = ("cells", "goals", "last_moves", "outcomes", "away", "arrivals")
        world = cls(
            walls=np.empty((worlds, height, width), bool),
            successors=np.empty((worlds, size, count_actions(diagonal)), np.int32),
            occupant=np.empty((worlds, size), np.int32),
            distances=np.empty((worlds, agents, size), np.int32),
            steps=np.empty(worlds, np.int32),
            tally=np.empty((worlds, 3), np.int64),
            returns=np.empty(worlds),
            **{name: np.empty((worlds, agents), np.int32) for name in by_agent},
        )
        for index, instance in enumerate(instances):
            world.reset(index, instance)
        return world

    def reset(self, index: int, instance: Instance) -> None:
        height, width = instance.grid.shape
        self.walls[index] = True
        self.walls[index, :height, :width] = instance.grid
        self.successors[index] = successor_table(self.walls[index], self.diagonal)
        self.cells[index] = to_cells(instance.starts, self.width)
        self.goals[index] = to_cells(instance.goals, self.width)
        self.distances[index] = distance_table(self.successors[index], self.goals[index])
        self.occupant[index] = NONE
        self.occupant[index, self.cells[index]] = np.arange(len(instance.starts))
        self.last_moves[index] = self.outcomes[index] = self.away[index] = self.arrivals[index] = 0
        self.steps[index] = self.tally[index] = self.returns[index] = 0

    def select(self, worlds: np.ndarray) -> Self:
        """A copy of the worlds that an index array or mask picks."""
        return type(self)(*(getattr(self, field.name)[worlds] for field in fields(self)))

    @property
    def width(self) -> int:
        return self.walls.shape[2]

    @property
    def diagonal(self) -> bool:
        return self.successors.shape[2] == count_actions(diagonal=True)

    @property
    def points(self) -> np.ndarray:
        return to_points(self.cells, self.width)

    @property
    def on_goal(self) -> np.ndarray:
        return self.cells == self.goals

    @property
    def solved(self) -> np.ndarray:
        """`[B]`: every agent is on its goal at this moment."""
        return np.all(self.on_goal, axis=1)

    def options(self) -> np.ndarray:
        """`[B, N, actions]`: the cell that each action leads to, or `NONE`."""
        return self.successors[np.arange(len(self.cells))[:, None], self.cells]

    def actions_to(self, targets: np.ndarray) -> np.ndarray:
        """The actions `[B, N]` that lead to these cells."""
        return (self.options() == targets[..., None]).argmax(axis=-1)

    def distance_left(self) -> np.ndarray:
        """`[B, N]`: each agent's distance from its goal, were it alone."""
        return np.take_along_axis(self.distances, self.cells[..., None], -1)[..., 0]

    def cost_to_go(self) -> np.ndarray:
        """`[B, N, actions]`: the distance left after each action; infinite into a wall."""
        options = self.options()
        return np.where(options == NONE, np.inf, np.take_along_axis(self.distances, options, -1))

    def observe(self) -> Observation:
        side, features = observation.SIDE, observation.vector_size(self.successors.shape[2])
        window = np.zeros((*self.cells.shape, side, side, observation.CHANNELS), np.float32)
        vector = np.zeros((*self.cells.shape, features), np.float32)
        scene = self.distances, self.walls, self.occupant, self.cells, self.goals
        observation.fill_windows(*scene, window)
        failed = self.outcomes != dynamics.SUCCEEDED
        observation.fill_vectors(self.successors, *scene, self.last_moves, failed, vector)
        return Observation(window, vector, self.options() != NONE, self.points)

    def move(self, actions: np.ndarray) -> None:
        """Take one step without working out its rewards."""
        count = self.successors.shape[2]
        if actions.shape != self.cells.shape or not ((actions >= 0) & (actions < count)).all():
            raise InputError(f"every agent needs one action from 0 to {count - 1}")
        actions = np.ascontiguousarray(actions, np.int32)
        dynamics.move(
            self.successors, self.cells, self.occupant, actions, self.width, self.outcomes
        )
        self.last_moves = actions * (self.outcomes == dynamics.SUCCEEDED)
        self.steps += 1
        self.away = (self.away + 1) * ~self.on_goal
        settled = self.on_goal & (self.last_moves == WAIT)
        self.arrivals = np.where(settled, self.arrivals, self.steps[:, None])
        hits = self.outcomes == dynamics.HIT_WALL, self.outcomes == dynamics.HIT_AGENT
        self.tally += np.sum([self.last_moves != WAIT, *hits], axis=-1).T

    def step(self, actions: np.ndarray, finish_bonus: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Take one step. Gives the rewards, and how many agents each blocked by resting."""
        self.move(actions)
        waited, on_goal = actions == WAIT, self.on_goal
        blocked = np.zeros_like(self.cells)
        dynamics.count_blocked(
            self.successors,
            self.distances,
            self.cells,
            self.goals,
            waited & on_goal,
            self.width,
            observation.RADIUS,
            blocked,
        )
        rewards = np.where(
            waited,
            np.where(on_goal, BLOCKING_REWARD * blocked, IDLE_REWARD),
            np.where(on_goal, ARRIVAL_REWARD, MOVE_REWARD),
        )
        rewards[self.outcomes != dynamics.SUCCEEDED] = COLLISION_REWARD
        rewards += finish_bonus * self.solved[:, None]
        self.returns += rewards.mean(axis=1)
        return rewards.astype(np.float32), blocked

    def metrics(self, index: int) -> dict[str, float]:
        """The measures of one world's episode so far. An agent off its goal costs every step."""
        moves, obstacle_collisions, agent_collisions = self.tally[index].tolist()
        return {
            "success": bool((self.cells[index] == self.goals[index]).all()),
            "makespan": int(self.steps[index]),
            "sum_of_costs": int(self.arrivals[index].sum()),
            "moves": moves,
            "agent_collisions": agent_collisions,
            "obstacle_collisions": obstacle_collisions,
        }
