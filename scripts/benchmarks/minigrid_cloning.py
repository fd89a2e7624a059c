"""Record a scripted MiniGrid player as a Minari dataset, and clone it with default BC.

python scripts/benchmarks/minigrid_cloning.py --seeds 0,1,2
"""

import argparse
import os
import string
import tempfile
from typing import Any

import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minigrid.core.actions import Actions
from minigrid.core.constants import OBJECT_TO_IDX

import lightning_rl

QUIET = ["tracking.enabled=false", "trainer.enable_progress_bar=false", "threads=1"]
TASK, DATASET = "MiniGrid-Empty-Random-6x6-v0", "room-v0"
COLUMN, ROW = 3, 6  # of the agent in its own view


def play(observation: dict[str, Any]) -> int:
    """Walk to the goal if it is in view, and otherwise turn."""
    goals = np.argwhere(observation["image"][..., 0] == OBJECT_TO_IDX["goal"])
    if len(goals) and goals[0][1] < ROW:
        return Actions.forward
    return Actions.left if len(goals) and goals[0][0] < COLUMN else Actions.right


def episode(env: gym.Env, seed: int) -> EpisodeBuffer:
    seen, steps = [env.reset(seed=seed)[0]], []
    while not (steps and any(steps[-1][2:])):
        action = int(play(seen[-1]))
        observation, reward, terminated, truncated, _ = env.step(action)
        seen.append(observation)
        steps.append((action, reward, terminated, truncated))
    names = "actions", "rewards", "terminations", "truncations"
    fields = dict(zip(names, map(list, zip(*steps, strict=True)), strict=True))
    return EpisodeBuffer(observations={key: [x[key] for x in seen] for key in seen[0]}, **fields)


def record(episodes: int) -> float:
    """Write the dataset, with the mission as `Text` as in Minari's own. Return its mean return."""
    env = gym.make(TASK)
    mission = gym.spaces.Text(40, charset=string.ascii_lowercase + " ")
    space = gym.spaces.Dict(dict(env.observation_space) | {"mission": mission})
    buffers = [episode(env, seed) for seed in range(episodes)]
    minari.create_dataset_from_buffers(DATASET, buffers, env, observation_space=space)
    return float(np.mean([sum(x.rewards) for x in buffers]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--updates", type=int, default=1000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        print(f"dataset: {record(100):.3f}")
        for seed in args.seeds.split(","):
            config = {"algorithm": "bc", "dataset": DATASET, "total_steps": args.updates}
            own = [f"seed={seed}", f"checkpoint.dir={folder}/{seed}", "eval.episodes=100"]
            score = lightning_rl.fit(config, QUIET + own).eval_return_mean
            print(f"bc, seed {seed}: {score:.3f}", flush=True)


if __name__ == "__main__":
    main()
