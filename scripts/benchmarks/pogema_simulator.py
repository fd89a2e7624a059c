"""POGEMA's simulator for pogema_score.py, which runs this file in a virtual environment of its own.

It reads one line of JSON with the task, and then one with the moves for each step. It answers
each with one line.
"""

import json
import sys

from pogema import GridConfig, pogema_v0
from pogema_toolbox.generators.maze_generator import MazeGenerator, MazeRangeSettings
from pogema_toolbox.generators.random_generator import MapRangeSettings, generate_map

# With these ranges, seeds 0 to 127 give the maps of POGEMA's benchmark.
MAZES = MazeRangeSettings(17, 21, 17, 21)
MAPS = {
    "mazes": lambda seed: MazeGenerator.generate_maze(**MAZES.sample(seed)),
    "random": lambda seed: generate_map(MapRangeSettings().sample(seed)),
}
RULES = {"on_target": "nothing", "collision_system": "soft", "max_episode_steps": 128, "seed": 0}


def main() -> None:
    task = json.loads(input())
    maps = map(MAPS[task["layout"]], range(task["maps"]))
    # Our agents compute their own observations, so POGEMA's are kept small.
    configs = (GridConfig(map=x, num_agents=task["agents"], obs_radius=1, **RULES) for x in maps)
    envs = [pogema_v0(config) for config in configs]
    actions = {tuple(move): action for action, move in enumerate(GridConfig().MOVES)}
    instances = []
    for env in envs:
        env.reset()
        getters = env.get_obstacles, env.get_agents_xy, env.get_targets_xy
        instances.append([get(ignore_borders=True) for get in getters])
    answer(instances)
    for line in sys.stdin:
        results = []
        for index, moves in json.loads(line):
            *_, infos = envs[index].step([actions[tuple(move)] for move in moves])
            success = infos[0].get("metrics", {}).get("CSR")  # None until the episode ends
            results.append([envs[index].get_agents_xy(ignore_borders=True), success])
        answer(results)


def answer(value: object) -> None:
    print(json.dumps(value, default=lambda array: array.tolist()), flush=True)


if __name__ == "__main__":
    main()
