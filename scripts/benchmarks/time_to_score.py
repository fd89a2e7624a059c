"""Wall time from a command to a score, for us and Stable-Baselines3, each with its tuned settings.

python scripts/benchmarks/time_to_score.py [TASK ...] [--seeds 0,1,2]

Each command trains on one thread, and ends at the first evaluation that reaches the score.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import Any, NamedTuple

EPISODES = 20


class Task(NamedTuple):
    """The last three fields are RL Zoo's tuned settings for PPO."""

    env: str
    score: float
    evaluate_every: int
    steps: int
    num_envs: int
    settings: dict[str, Any]


TASKS = {
    "ppo/cartpole": Task(
        "CartPole-v1",
        475,
        5_120,
        100_000,
        8,
        {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    "ppo/lunar_lander_continuous": Task(
        "LunarLanderContinuous-v3",
        200,
        32_768,
        1_000_000,
        16,
        {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98}
        | {"ent_coef": 0.01},
    ),
}


def our_command(preset: str, seed: str) -> list[str]:
    task = TASKS[preset]
    stop = {"monitor": "eval/return_mean", "mode": "max", "patience": 10**6}
    stop["stopping_threshold"] = task.score
    callbacks = [{"class_path": "pytorch_lightning.callbacks.EarlyStopping", "init_args": stop}]
    overrides = [f"seed={seed}", "threads=1", f"trainer.callbacks={json.dumps(callbacks)}"]
    overrides += [f"eval.every_steps={task.evaluate_every}", f"eval.episodes={EPISODES}"]
    return ["-m", "lightning_rl", "fit", "--config", preset, "--json", *overrides]


def their_command(preset: str, seed: str) -> list[str]:
    return [os.path.realpath(__file__), preset, "--train-theirs", seed]


def train_theirs(task: Task, seed: int) -> None:
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
    from stable_baselines3.common.env_util import make_vec_env

    # A callback runs while a rollout is collected. One step late, it sees the newest update.
    class AfterUpdate(EvalCallback):
        def _init_callback(self) -> None:
            super()._init_callback()
            self.n_calls = -1

        def _on_step(self) -> bool:
            return self.n_calls == 0 or super()._on_step()

    # Its default is to allow rendering, under which LunarLander also simulates its exhaust.
    make_envs = partial(make_vec_env, task.env, env_kwargs={"render_mode": None})
    evaluation = AfterUpdate(
        make_envs(EPISODES, seed=10_000 + seed),
        StopTrainingOnRewardThreshold(task.score),
        n_eval_episodes=EPISODES,
        eval_freq=task.evaluate_every // task.num_envs,
        verbose=0,
    )
    envs = make_envs(task.num_envs, seed=seed)
    model = PPO("MlpPolicy", envs, seed=seed, device="cpu", **task.settings)
    model.learn(task.steps, evaluation)
    score = float(evaluation.last_mean_reward)
    print(json.dumps({"env_steps": model.num_timesteps, "eval_return_mean": score}))


def measure(arguments: list[str], score: float) -> tuple[float, str]:
    """The command's seconds, and its steps."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment)
        seconds = time.perf_counter() - start
    result = json.loads(output)
    missed = "" if result["eval_return_mean"] >= score else " (not reached)"
    return seconds, f"{result['env_steps'] / 1000:.0f}k{missed}"


def cells(runs: list[tuple[float, str]]) -> str:
    seconds, steps = zip(*runs, strict=True)
    each = ", ".join(f"{x:.0f}" for x in seconds)
    return f"**{statistics.median(seconds):.0f}** ({each}) | {', '.join(steps)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--train-theirs", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train_theirs is not None:
        train_theirs(TASKS[args.tasks[0]], args.train_theirs)
        return
    print("| Preset | Score | Our seconds | Our steps | SB3's seconds | SB3's steps |")
    print("|---" * 6 + "|")
    for preset in args.tasks:
        score = TASKS[preset].score
        runs = [
            measure(command(preset, seed), score)
            for seed in args.seeds.split(",")
            for command in (our_command, their_command)
        ]
        print(f"| `{preset}` | {score} | {cells(runs[::2])} | {cells(runs[1::2])} |", flush=True)


if __name__ == "__main__":
    main()
