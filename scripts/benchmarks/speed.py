"""Training speed beside Stable-Baselines3's, at equal settings, on one thread, with MLflow on.

python scripts/benchmarks/speed.py [WORKLOAD ...] [--device cuda]

The two libraries take turns, each run in a new process. Start-up is not timed.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Workload:
    algorithm: str
    env: str
    num_envs: int
    steps: int
    ours: dict[str, Any]
    theirs: dict[str, Any]
    network: dict[str, Any] = field(default_factory=dict)


WORKLOADS = {
    "ppo-cartpole": Workload(
        "ppo",
        "CartPole-v1",
        8,
        102_400,
        ours={"rollout_steps": 128, "batch_size": 256, "epochs": 4},
        theirs={"n_steps": 128, "batch_size": 256, "n_epochs": 4},
    ),
    "ppo-lunar-lander": Workload(
        "ppo",
        "LunarLanderContinuous-v3",
        16,
        16_384,
        ours={"rollout_steps": 1024, "batch_size": 64, "epochs": 4},
        theirs={"n_steps": 1024, "batch_size": 64, "n_epochs": 4},
    ),
    "a2c-cartpole": Workload(
        "a2c",
        "CartPole-v1",
        8,
        40_000,
        ours={"rollout_steps": 5, "optimizer": "rmsprop"},
        theirs={"n_steps": 5},
    ),
    "dqn-cartpole": Workload(
        "dqn",
        "CartPole-v1",
        1,
        16_000,
        ours={
            "variant": "plain",
            "batch_size": 32,
            "rollout_steps": 4,
            "updates_per_rollout": 1,
            "learning_starts": 100,
        },
        theirs={"batch_size": 32, "train_freq": 4, "gradient_steps": 1, "learning_starts": 100},
        network={"hidden": [64, 64], "activation": "relu"},
    ),
    "dqn-cartpole-bursts": Workload(
        "dqn",
        "CartPole-v1",
        1,
        16_000,
        ours={
            "variant": "plain",
            "batch_size": 32,
            "rollout_steps": 32,
            "updates_per_rollout": 8,
            "learning_starts": 100,
        },
        theirs={"batch_size": 32, "train_freq": 32, "gradient_steps": 8, "learning_starts": 100},
        network={"hidden": [64, 64], "activation": "relu"},
    ),
    "sac-pendulum": Workload(
        "sac",
        "Pendulum-v1",
        1,
        700,
        ours={
            "batch_size": 256,
            "rollout_steps": 1,
            "updates_per_rollout": 1,
            "learning_starts": 100,
        },
        theirs={"batch_size": 256, "train_freq": 1, "gradient_steps": 1, "learning_starts": 100},
        network={"hidden": [256, 256], "activation": "relu"},
    ),
}


def run_ours(load: Workload, device: str, clock: Callable[[], float]) -> dict[str, float]:
    import pytorch_lightning as pl

    import lightning_rl

    seconds: Counter[str] = Counter()

    def time_calls(owner: Any, method: str, name: str) -> None:
        original = getattr(owner, method)

        def timed(*args: Any) -> Any:
            start = clock()
            result = original(*args)
            seconds[name] += clock() - start
            return result

        setattr(owner, method, timed)

    class Stopwatch(pl.Callback):
        def on_train_epoch_start(self, trainer: pl.Trainer, algorithm: Any) -> None:
            collector = algorithm.collectors[0]
            time_calls(collector, "collect", "acting")
            time_calls(collector.envs, "step", "env")
            seconds["total"] -= clock()

        def on_train_batch_start(self, *args: Any) -> None:
            seconds["learning"] -= clock()

        def on_train_batch_end(self, *args: Any) -> None:
            seconds["learning"] += clock()

        def on_train_epoch_end(self, *args: Any) -> None:
            seconds["total"] += clock()

    config = {
        "total_steps": load.steps,
        "threads": 1,
        "algorithm": {"name": load.algorithm, **load.ours},
        "network": load.network,
        "env": {"id": load.env, "num_envs": load.num_envs},
        "eval": {"episodes": 0},
        "trainer": {"accelerator": device, "enable_progress_bar": False},
    }
    lightning_rl.fit(config, callbacks=[Stopwatch()])
    seconds["framework"] = seconds["total"] - seconds["acting"] - seconds["learning"]
    seconds["acting"] -= seconds["env"]
    return dict(seconds)


def run_theirs(load: Workload, device: str, clock: Callable[[], float]) -> dict[str, float]:
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env

    envs = make_vec_env(load.env, load.num_envs, seed=0)
    algorithm = getattr(stable_baselines3, load.algorithm.upper())
    model = algorithm("MlpPolicy", envs, seed=0, device=device, **load.theirs)
    start = clock()
    model.learn(load.steps)
    return {"total": clock() - start}


def measure(run: Callable[..., dict[str, float]], *args: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        seconds = run(*args)
    return seconds | {"megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    clock = time.process_time if args.cpu_time else time.perf_counter
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo"])
    parts = ("env", "acting", "learning", "framework")
    print(f"| Workload | Steps/s | SB3's | Ratio (each pair) | MB | SB3's | {' | '.join(parts)} |")
    print("|---" + "|--:" * 9 + "|")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in args.workloads:
            load = WORKLOADS[name]
            runs = [
                pool.submit(measure, run, load, args.device, clock).result()
                for run in (run_ours, run_theirs) * args.pairs
            ]
            ratios = [b["total"] / a["total"] for a, b in zip(runs[::2], runs[1::2], strict=True)]
            ours, theirs = (
                {key: statistics.median(run[key] for run in side) for key in side[0]}
                for side in (runs[::2], runs[1::2])
            )
            cells = [
                *(f"{load.steps / side['total']:,.0f}" for side in (ours, theirs)),
                f"**{statistics.median(ratios):.2f}** ({', '.join(f'{x:.2f}' for x in ratios)})",
                *(f"{side['megabytes']:.0f}" for side in (ours, theirs)),
                *(f"{ours[part] / ours['total']:.0%}" for part in parts),
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
