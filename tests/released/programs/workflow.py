"""Train, evaluate, load and solve, by the names that the first release documents."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

import lightning_rl
from lightning_rl.envs.config import EnvConfig, PixelsConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.experiment.comparison import compare
from lightning_rl.experiment.sweeping import Plan, sweep
from lightning_rl.mapf import GridEnv, find_faults, read_movingai, solve
from lightning_rl.nn.cells import OneHotCell
from lightning_rl.nn.stack import StatefulLayer
from lightning_rl.training.paths import PathPlot

assert all(map(callable, (Plan, sweep, compare, read_movingai, lightning_rl.prune)))
assert all(isinstance(x, type) for x in (OneHotCell, StatefulLayer, PathPlot, GridEnv))
assert issubclass(lightning_rl.Interrupted, SystemExit)

result = lightning_rl.fit("ppo/cartpole", ["seed=1", "total_steps=256", "eval.episodes=2"])
assert asdict(result).keys() >= {
    *("run_id", "env_steps", "train_seconds", "eval_return_mean"),
    *("best_checkpoint", "last_checkpoint"),
}
assert lightning_rl.evaluate(result.best_checkpoint, episodes=3).return_mean > 5
assert torch.load(result.last_checkpoint)["lightning_rl"].keys() >= {
    *("format_version", "config", "policy", "env_steps", "train_seconds"),
    *("evaluated_at", "metrics", "local", "run"),
}

agent = lightning_rl.load(result.best_checkpoint)
agent.reset()
assert agent.act([0.0, 0.0, 0.1, 0.0]) in (0, 1)
assert agent.act([0.0, 0.0, 0.1, 0.0], greedy=False) in (0, 1)
assert Path(result.best_checkpoint).is_file()

try:
    lightning_rl.fit("ppo/cartpole", ["algorithm.gama=1"])
except lightning_rl.InputError as error:
    message = str(error)
assert "gamma" in message

env = make_env(EnvConfig(id="ALE/Breakout-v5", pixels=PixelsConfig()))
assert env.reset(seed=0)[0].dtype == np.uint8

problem = np.zeros((4, 4), int), np.array([[0, 0], [3, 3]]), np.array([[3, 3], [0, 0]])
assert not find_faults(*problem, solve(*problem, solver="lacam").paths)
