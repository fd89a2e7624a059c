"""Many grid worlds stepped together. Arrays are `[B, N, ...]`: worlds, then agents."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from lightning_rl.errors import InputError
from lightning_rl.mapf import dynamics, heuristics, move_features, observation
from lightning_rl.mapf.grid import (
    MOVES,
    NONE,
    UNREACHABLE,
    WAIT,
    Scene,
    count_actions,
    distance_table,
    successor_table,
    to_cells,
    to_points,
)
from lightning_rl.mapf.instance import Instance
from lightning_rl.mapf.sight import DEFAULT_SIGHT, Sight

MOVE_REWARD = -0.3
ARRIVAL_REWARD = 0.0
DELIVERY_REWARD = 5.0  # for reaching a goal of a lifelong list
IDLE_REWARD = -0.5
COLLISION_REWARD = -2.0
BLOCKING_REWARD = -1.0  # for each agent blocked

_NARROW_PARKING = 16  # the detour that an agent with no goals left accepts to avoid a corridor

COUNTS = ("moves", "agent_collisions", "obstacle_collisions")
COSTS = ("makespan", "sum_of_costs", *COUNTS)


class Observation(NamedTuple):
    window: np.ndarray  # [B, N, side, side, channels], or [B, N, actions, features]
    vector: np.ndarray  # [B, N, features]
    valid: np.ndarray  # [B, N, actions]: not into a wall; an occupied cell counts as valid
    points: np.ndarray  # [B, N, 2]: positions, used only to decide who can communicate


@dataclass(eq=False)
class World:
    """The whole state of a batch of worlds. Smaller maps are padded with walls to a common size.

    Checkpoints store the fields by name.
    """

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
    queues: np.ndarray  # [B, N, K]: a lifelong world's goals, then at least one `NONE`
    reached: np.ndarray  # [B, N]: how many of those the agent has reached

    @classmethod
    def of(
        cls,
        instances: Sequence[Instance],
        diagonal: bool = False,
        shape: tuple[int, int] | None = None,
        list_length: int = 0,
    ) -> Self:
        """A world for each instance; all have the same number of agents.

        `shape` and `list_length` make room for larger maps and longer goal lists to come.
        """
        list_length = max([list_length, *(x.goals.shape[1] for x in instances if x.is_lifelong)])
        height, width = shape or np.max([each.grid.shape for each in instances], axis=0).tolist()
        worlds, agents, size = len(instances), len(instances[0].starts), height * width
        by_agent = ("cells", "goals", "last_moves", "outcomes", "away", "arrivals", "reached")
        world = cls(
            walls=np.empty((worlds, height, width), bool),
            successors=np.empty((worlds, size, count_actions(diagonal)), np.int32),
            occupant=np.empty((worlds, size), np.int32),
            distances=np.empty((worlds, agents, size), np.int32),
            steps=np.empty(worlds, np.int32),
            tally=np.empty((worlds, 3), np.int64),
            returns=np.empty(worlds),
            queues=np.empty((worlds, agents, list_length + 1), np.int32),
            **{name: np.empty((worlds, agents), np.int32) for name in by_agent},
        )
        for index, instance in enumerate(instances):
            world.reset(index, instance)
        return world

    def reset(self, index: int, instance: Instance) -> None:
        height, width = instance.grid.shape
        self.walls[index] = True
        self.walls[index, :height, :width] = instance.grid
        self.successors[index] = successor_table(self.walls[index], self.successors.shape[2])
        self.cells[index] = to_cells(instance.starts, self.width)
        goals = np.maximum(to_cells(instance.goals, self.width), NONE)
        self.queues[index], self.reached[index] = NONE, 0
        if instance.is_lifelong:
            self.queues[index, :, : goals.shape[1]], goals = goals, goals[:, 0]
        self.goals[index] = goals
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
    def lifelong(self) -> np.ndarray:
        return self.queues[:, 0, 0] != NONE

    @property
    def has_next_goal(self) -> np.ndarray:
        """`[B, N]`: whether the agent is travelling to a goal that is followed by another."""
        return (self._queued(1) != NONE) & ~self.on_goal

    @property
    def out_of_goals(self) -> np.ndarray:
        return self._queued(0) == NONE

    @property
    def solved(self) -> np.ndarray:
        """`[B]`: every agent is on its goal at this moment. A lifelong world never is."""
        return np.all(self.on_goal, axis=1) & ~self.lifelong

    def _queued(self, ahead: int) -> np.ndarray:
        place = np.minimum(self.reached + ahead, self.queues.shape[2] - 1)
        return np.take_along_axis(self.queues, place[..., None], -1)[..., 0]

    def scenes(self) -> list[Scene]:
        return list(map(Scene, self.successors, self.distances, self.occupant))

    def options(self) -> np.ndarray:
        """`[B, N, actions]`: the cell that each action leads to, or `NONE`."""
        return self.successors[np.arange(len(self.cells))[:, None], self.cells]

    def actions_to(self, targets: np.ndarray) -> np.ndarray:
        """The actions `[B, N]` that lead to these cells."""
        return (self.options() == targets[..., None]).argmax(axis=-1)

    def distance_left(self) -> np.ndarray:
        """`[B, N]`: each agent's distance from its goal, ignoring the other agents."""
        return np.take_along_axis(self.distances, self.cells[..., None], -1)[..., 0]

    def cost_to_go(self) -> np.ndarray:
        """`[B, N, actions]`: the distance left after each action; infinite into a wall."""
        options = self.options()
        return np.where(options == NONE, np.inf, np.take_along_axis(self.distances, options, -1))

    def route_costs(self, radius: int) -> np.ndarray:
        """`[B, N, actions]`: the detour of each move, counting visible agents as delays."""
        costs = np.zeros((*self.cells.shape, self.successors.shape[2]), np.int32)
        for scene, cells, out in zip(self.scenes(), self.cells, costs, strict=True):
            heuristics.fill_route_costs(scene, self.width, radius, cells, out)
        return costs

    def observe(self, sight: Sight = DEFAULT_SIGHT) -> Observation:
        shape, features = observation.shapes(sight, self.successors.shape[2])
        view = np.zeros((*self.cells.shape, *shape), np.float32)
        vector = np.zeros((*self.cells.shape, features), np.float32)
        arrays = self.distances, self.walls, self.occupant, self.cells, self.goals
        failed, points = self.outcomes != dynamics.SUCCEEDED, self.points
        if sight.observation == "moves":
            previous = self.cells - to_cells(MOVES, self.width)[self.last_moves]
            places = self.successors, self.distances, self.cells, points, previous
            states = failed, self.away, self.has_next_goal, self.route_costs(sight.radius)
            for parts in zip(*places, *states, view, vector, strict=True):
                move_features.fill_moves(sight.radius, *parts)
        else:
            observation.fill_windows(*arrays, view)
            if sight.observation == "paper":
                vector = observation.goal_vectors(to_points(self.goals, self.width) - points)
            else:
                observation.fill_vectors(self.successors, *arrays, self.last_moves, failed, vector)
        return Observation(view, vector, self.options() != NONE, points)

    def move(self, actions: np.ndarray) -> None:
        """Take one step with `actions`, `[B, N]`, without computing rewards."""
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
        if self.lifelong.any():
            self._give_next_goals()

    def _give_next_goals(self) -> None:
        """An agent whose list has run out stays at its last goal, until another needs that cell."""
        arrived = self.cells == self._queued(0)
        self.reached += arrived
        goals = self._queued(0)
        renewed = arrived & (goals != NONE)
        self.goals[renewed] = goals[renewed]
        for index in np.flatnonzero(arrived.any(-1)).tolist():
            for agent in np.flatnonzero(goals[index] == NONE).tolist():
                renewed[index, agent] = self._park(index, agent)
            agents = renewed[index]
            table = distance_table(self.successors[index], self.goals[index, agents])
            self.distances[index, agents] = table

    def _park(self, index: int, agent: int) -> bool:
        """If another agent has the same goal, give this one a nearby goal outside corridors."""
        goals = self.goals[index]
        if np.count_nonzero(goals == goals[agent]) == 1:
            return False
        is_narrow = np.count_nonzero(self.successors[index, :, 1:] != NONE, axis=-1) < 3
        cost = self.distances[index, agent] + _NARROW_PARKING * is_narrow
        cost[goals] = UNREACHABLE
        if cost.min() < UNREACHABLE:
            goals[agent] = cost.argmin()
        return True

    def step(
        self, actions: np.ndarray, finish_bonus: float = 0.0, radius: int = DEFAULT_SIGHT.radius
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take one step and compute its rewards.

        Args:
            actions: Each agent's action, `[B, N]`.
            finish_bonus: Added to every agent's reward when its world is solved.
            radius: How far away an agent can be and still count as blocked.

        Returns:
            The rewards and the number of others that each resting agent blocked, both `[B, N]`.
        """
        before = self.reached.copy()
        self.move(actions)
        waited, on_goal = actions == WAIT, self.away == 0
        blocked = np.zeros_like(self.cells)
        dynamics.count_blocked(
            self.successors,
            self.distances,
            self.cells,
            self.goals,
            waited & on_goal,
            self.width,
            radius,
            blocked,
        )
        rewards = np.where(
            waited,
            np.where(on_goal, BLOCKING_REWARD * blocked, IDLE_REWARD),
            np.where(on_goal, ARRIVAL_REWARD, MOVE_REWARD),
        )
        rewards[self.outcomes != dynamics.SUCCEEDED] = COLLISION_REWARD
        rewards += finish_bonus * self.solved[:, None] + DELIVERY_REWARD * (self.reached - before)
        self.returns += rewards.mean(axis=1)
        return rewards.astype(np.float32), blocked

    def metrics(self, index: int) -> dict[str, float]:
        """The measures of one world's episode so far. An agent off its goal costs every step."""
        moves, obstacle_collisions, agent_collisions = self.tally[index].tolist()
        steps, reached = int(self.steps[index]), int(self.reached[index].sum())
        result: dict[str, float] = {
            "success": bool((self.cells[index] == self.goals[index]).all()),
            "makespan": steps,
            "sum_of_costs": int(self.arrivals[index].sum()),
        }
        if self.lifelong[index]:
            result = {"throughput": reached / max(steps, 1), "goals_reached": reached}
        return result | {
            "moves": moves,
            "agent_collisions": agent_collisions,
            "obstacle_collisions": obstacle_collisions,
        }
