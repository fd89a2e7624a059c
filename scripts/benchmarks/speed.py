"""Training speed beside Stable-Baselines3's, at equal settings, on one thread, with MLflow on.

python scripts/benchmarks/speed.py [WORKLOAD ...] [--device cuda] [--eager] [--compile] [--cpu-time]

The two libraries take turns, each run in a new process. Start-up is not timed, but capturing is.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

Figures = dict[str, float]
PARTS = ("env", "acting", "learning", "framework")


@dataclass(frozen=True)
class Workload:
    """`ours` changes our defaults to Stable-Baselines3's, and both to the workload's settings."""

    algorithm: str
    env: str
    num_envs: int
    steps: int
    ours: dict[str, Any]
    theirs: dict[str, Any]


def ppo(env: str, num_envs: int, steps: int, rollout: int, batch: int) -> Workload:
    ours = {"rollout_steps": rollout, "batch_size": batch, "epochs": 4}
    theirs = {"n_steps": rollout, "batch_size": batch, "n_epochs": 4}
    return Workload("ppo", env, num_envs, steps, ours, theirs)


def off_policy(
    name: str, env: str, steps: int, every: int, batch: int, starts: int = 100, **own: Any
) -> Workload:
    """One env, and one update after `every` steps."""
    shared = {"batch_size": batch, "learning_starts": starts, "buffer_size": 100_000}
    ours = {"rollout_steps": every, "updates_per_rollout": 1, **shared, **own}
    return Workload(name, env, 1, steps, ours, {"train_freq": every, **shared})


DQN_STEPS = 30_000
DQN = {
    "variant": "plain",
    "lr": 1e-4,
    "target_every_steps": 10_000,
    "epsilon_steps": DQN_STEPS // 10,
}
HER_DQN = DQN | {"epsilon_steps": 600, "her": True}
BITS = "lightning_rl.envs:lightning_rl/BitFlipping-v0"
MAZE = "gymnasium_robotics:PointMaze_UMaze-v3"
WORKLOADS = {
    "ppo-cartpole": ppo("CartPole-v1", 8, 153_600, rollout=128, batch=256),
    "ppo-lunar-lander": ppo("LunarLanderContinuous-v3", 16, 32_768, rollout=1024, batch=64),
    "a2c-cartpole": Workload("a2c", "CartPole-v1", 8, 100_000, {"optimizer": "rmsprop"}, {}),
    "dqn-cartpole": off_policy("dqn", "CartPole-v1", DQN_STEPS, every=4, batch=32, **DQN),
    "sac-pendulum": off_policy("sac", "Pendulum-v1", 1_000, every=1, batch=256, lr=3e-4),
    "tqc-pendulum": off_policy("tqc", "Pendulum-v1", 600, every=1, batch=256, lr=3e-4),
    "her-dqn-bits": off_policy("dqn", BITS, 6_000, every=4, batch=32, **HER_DQN),
    # Stable-Baselines3 cannot draw until an episode has ended.
    "her-sac-maze": off_policy("sac", MAZE, 800, every=1, batch=256, starts=300, lr=3e-4, her=True),
}


def run_ours(
    load: Workload, device: str, overrides: list[str], cpu_time: bool, side: str = ""
) -> Figures:
    import pytorch_lightning as pl

    import lightning_rl
    from lightning_rl.fastpath import capture

    clock = time.process_time if cpu_time else time.perf_counter
    seconds: dict[str, list[float]] = defaultdict(list)

    def timed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = clock()
            result = function(*args, **kwargs)
            seconds[name].append(clock() - start)
            return result

        return call

    class Stopwatch(pl.Callback):
        def on_train_epoch_start(self, trainer: pl.Trainer, algorithm: Any) -> None:
            collector = algorithm.collector
            collector.collect = timed(collector.collect, "collecting")
            collector.envs.step = timed(collector.envs.step, "env")
            collector.envs.reset = timed(collector.envs.reset, "env")
            trainer.strategy.training_step = timed(trainer.strategy.training_step, "learning")

    class CpuClock(pl.Callback):
        def on_train_epoch_start(self, trainer: pl.Trainer, algorithm: Any) -> None:
            self.start = time.process_time()

        def on_train_end(self, trainer: pl.Trainer, algorithm: Any) -> None:
            self.seconds = time.process_time() - self.start

    capture.Recording = timed(capture.Recording, "recording")
    capture.Program = timed(capture.Program, "building")
    config = {
        "total_steps": load.steps,
        "threads": 1,
        "fast_path": side != "eager",
        "algorithm": {"name": load.algorithm, "compile": side == "compile", **load.ours},
        "algorithm.normalize_rewards": False,
        "network": {"normalize_observations": False},
        # Not Gymnasium's faster array version of CartPole, which Stable-Baselines3 cannot use.
        "env": {"id": load.env, "num_envs": load.num_envs, "vectorization": "in_process"},
        "eval": {"episodes": 0},
        "trainer": {"accelerator": device, "enable_progress_bar": False},
    }
    cpu = CpuClock()
    callbacks = [Stopwatch()] * (side == "parts") + [cpu] * cpu_time
    result = lightning_rl.fit(config, overrides, callbacks=callbacks)
    if result.fast_path.startswith("eager") != (side == "eager"):
        raise SystemExit(f"the wrong path was timed: {result.fast_path}")
    total = cpu.seconds if cpu_time else result.train_seconds
    capturing = sum(seconds["recording"] + seconds["building"])
    if side != "parts":
        return {"total": total - capturing * (side == "compile"), "capturing": capturing}
    env, collecting, learning = (sum(seconds[name]) for name in ("env", "collecting", "learning"))
    parts = env, collecting - env, learning, total - collecting - learning
    return {"total": total, **dict(zip(PARTS, parts, strict=True))}


def run_theirs(load: Workload, device: str, cpu_time: bool) -> Figures:
    import gymnasium
    import sb3_contrib
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env

    # Given an id, it would allow rendering, under which LunarLander also simulates its exhaust.
    envs = make_vec_env(partial(gymnasium.make, load.env), load.num_envs, seed=0)
    library = sb3_contrib if load.algorithm == "tqc" else stable_baselines3
    options = {"policy": "MlpPolicy", "env": envs, "seed": 0, "device": device, **load.theirs}
    if load.ours.get("her"):
        options |= {"policy": "MultiInputPolicy", "replay_buffer_class": library.HerReplayBuffer}
    model = getattr(library, load.algorithm.upper())(**options)
    clock = time.process_time if cpu_time else time.perf_counter
    start = clock()
    model.learn(load.steps)
    return {"total": clock() - start}


def measure(run: Callable[..., Figures], load: Workload, device: str, folder: str) -> Figures:
    os.chdir(folder)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder  # so that the first compilation is from nothing
    figures = run(load, device)
    return figures | {"megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def ratio(ours: list[Figures], theirs: list[Figures]) -> str:
    each = [b["total"] / a["total"] for a, b in zip(ours, theirs, strict=True)]
    return f"**{statistics.median(each):.1f}** ({', '.join(f'{x:.2f}' for x in each)})"


def row(
    load: Workload, ours: list[Figures], theirs: list[Figures], parts: Figures, **more: Any
) -> dict[str, str]:
    def median(runs: list[Figures], name: str) -> float:
        return statistics.median(run[name] for run in runs)

    cells = {
        "Ratio (each pair)": ratio(ours, theirs),
        "Steps/s, ours and SB3's": ", ".join(
            f"{load.steps / median(runs, 'total'):.0f}" for runs in (ours, theirs)
        ),
        "Seconds capturing": f"{median(ours, 'capturing'):.2f}",
        "Peak MB": ", ".join(f"{median(runs, 'megabytes'):.0f}" for runs in (ours, theirs)),
        f"% {', '.join(PARTS)}": ", ".join(
            f"{100 * parts[part] / parts['total']:.0f}" for part in PARTS
        ),
    }
    for side, runs in more.items():
        cells[side.capitalize()] = ratio(runs, theirs)
    if "compile" in more:
        cells["Seconds to compile"] = ", ".join(f"{x['capturing']:.0f}" for x in more["compile"])
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--eager", action="store_true", help="time fast_path=false too")
    parser.add_argument("--compile", action="store_true", help="time the compiled update too")
    parser.add_argument("--cpu-time", action="store_true", help="in place of wall time")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for ours")
    args = parser.parse_args()
    if unknown := set(args.workloads) - WORKLOADS.keys():
        parser.error(f"unknown workload {min(unknown)}; choose from {', '.join(WORKLOADS)}")
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    ours = partial(run_ours, overrides=args.set, cpu_time=args.cpu_time)
    theirs = partial(run_theirs, cpu_time=args.cpu_time)
    others = [side for side in ("eager", "compile") if getattr(args, side)]
    sides = [ours, theirs, *(partial(ours, side=side) for side in others)]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for number, name in enumerate(args.workloads):
            load = WORKLOADS[name]
            with tempfile.TemporaryDirectory() as folder:
                runs = [
                    pool.submit(measure, run, load, args.device, folder).result()
                    for run in sides * args.pairs
                ]
                # Apart, as only our side would pay for the stopwatch.
                parts = pool.submit(
                    measure, partial(ours, side="parts"), load, args.device, folder
                ).result()
            by_side = [runs[side :: len(sides)] for side in range(len(sides))]
            cells = row(load, *by_side[:2], parts, **dict(zip(others, by_side[2:], strict=True)))
            if number == 0:
                print(f"| Workload | {' | '.join(cells)} |\n|---|{'---|' * len(cells)}")
            print(f"| {name} | {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
