"""Training speed beside Stable-Baselines3's, at equal settings, on one thread, with MLflow on.

python scripts/benchmarks/speed.py [WORKLOAD ...] [--device cuda] [--eager] [--compile] [--cpu-time]

`--peer sbx` and `--peer rltools` add those libraries where they have the algorithm. They come from
`pip install sbx-rl "rltools[mkl]"`. RLtools takes minutes to compile each workload the first time.

The libraries take turns, each run in a new process. Start-up and each library's compiling are not
timed, but our recording is.
"""

import argparse
import importlib
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

Figures = dict[str, float]
PEERS = {"sbx": "SBX", "rltools": "RLtools"}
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
    width: int = 64  # of the two hidden layers
    rltools: dict[str, Any] = field(default_factory=dict)  # empty if it cannot run this
    is_recurrent: bool = False  # then the actor and the critic are each one LSTM of that width


def ppo(env: str, num_envs: int, steps: int, rollout: int, batch: int, epochs: int = 4) -> Workload:
    ours = {"rollout_steps": rollout, "batch_size": batch, "epochs": epochs}
    theirs = {"n_steps": rollout, "batch_size": batch, "n_epochs": epochs}
    return Workload("ppo", env, num_envs, steps, ours, theirs)


def off_policy(
    name: str, env: str, steps: int, every: int, batch: int, starts: int = 100, **own: Any
) -> Workload:
    """One env, and one update after `every` steps."""
    shared = {"batch_size": batch, "learning_starts": starts, "buffer_size": 100_000}
    ours = {"rollout_steps": every, "updates_per_rollout": 1, **shared, **own}
    width = 64 if name == "dqn" else 256
    return Workload(name, env, 1, steps, ours, {"train_freq": every, **shared}, width)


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
RLTOOLS_PPO = {
    "TOTAL_STEP_LIMIT": 40_960,
    "N_ENVIRONMENTS": 1,
    "ON_POLICY_RUNNER_STEPS_PER_ENV": 2048,
    "ACTOR_ACTIVATION_FUNCTION": "TANH",
    "CRITIC_ACTIVATION_FUNCTION": "TANH",
}
WORKLOADS = {
    "ppo-cartpole": ppo("CartPole-v1", 8, 153_600, rollout=128, batch=256),
    "ppo-pendulum": replace(
        ppo("Pendulum-v1", 1, 40_960, rollout=2048, batch=64, epochs=10), rltools=RLTOOLS_PPO
    ),
    "ppo-lunar-lander": ppo("LunarLanderContinuous-v3", 16, 32_768, rollout=1024, batch=64),
    "lstm-ppo-cartpole": replace(
        ppo("CartPole-v1", 8, 10_240, rollout=128, batch=256), is_recurrent=True
    ),
    "a2c-cartpole": Workload("a2c", "CartPole-v1", 8, 100_000, {"optimizer": "rmsprop"}, {}),
    "dqn-cartpole": off_policy("dqn", "CartPole-v1", DQN_STEPS, every=4, batch=32, **DQN),
    "small-sac-pendulum": replace(
        off_policy("sac", "Pendulum-v1", 5_000, every=1, batch=100, lr=3e-4),
        width=64,
        rltools={"STEP_LIMIT": 5_000},
    ),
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
    from lightning_rl.fastpath.native import kernels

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
    kernels.elementwise = timed(kernels.elementwise, "compiling")
    kernels.product = timed(kernels.product, "compiling")
    config = {
        "total_steps": load.steps,
        "threads": 1,
        "fast_path": side != "eager",
        "algorithm": {"name": load.algorithm, "compile": side == "compile", **load.ours},
        "algorithm.normalize_rewards": False,
        "network": {"normalize_observations": False, "hidden": [load.width] * 2},
        # Not Gymnasium's faster array version of CartPole, which Stable-Baselines3 cannot use.
        "env": {"id": load.env, "num_envs": load.num_envs, "vectorization": "in_process"},
        "eval": {"episodes": 0},
        "trainer": {"accelerator": device, "enable_progress_bar": False},
    }
    if load.is_recurrent:
        config["network"] |= {"kind": "lstm", "hidden": [load.width]}
    cpu = CpuClock()
    callbacks = [Stopwatch()] * (side == "parts") + [cpu] * cpu_time
    result = lightning_rl.fit(config, overrides, callbacks=callbacks)
    if result.fast_path.startswith("eager") != (side == "eager"):
        raise SystemExit(f"the wrong path was timed: {result.fast_path}")
    total = cpu.seconds if cpu_time else result.train_seconds
    if side != "parts":
        compiling = sum(seconds["building" if side == "compile" else "compiling"])
        recording = sum(seconds["recording"] + seconds["building"]) - compiling
        return {"total": total - compiling, "recording": recording, "compiling": compiling}
    env, collecting, learning = (sum(seconds[name]) for name in ("env", "collecting", "learning"))
    parts = env, collecting - env, learning, total - collecting - learning
    return {"total": total, **dict(zip(PARTS, parts, strict=True))}


def run_theirs(load: Workload, device: str, cpu_time: bool, is_sbx: bool = False) -> Figures:
    import gymnasium
    import sb3_contrib
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env

    # Given an id, it would allow rendering, under which LunarLander also simulates its exhaust.
    envs = make_vec_env(partial(gymnasium.make, load.env), load.num_envs, seed=0)
    library = sb3_contrib if load.algorithm == "tqc" else stable_baselines3
    library = importlib.import_module("sbx") if is_sbx else library
    options = {"policy": "MlpPolicy", "env": envs, "seed": 0, "device": device, **load.theirs}
    options["policy_kwargs"] = {"net_arch": [load.width] * 2}
    if load.ours.get("her"):
        options |= {"policy": "MultiInputPolicy", "replay_buffer_class": library.HerReplayBuffer}
    if load.is_recurrent:
        layers = {"net_arch": [], "lstm_hidden_size": load.width}
        options |= {"policy": "MlpLstmPolicy", "policy_kwargs": layers}
        model = sb3_contrib.RecurrentPPO(**options)
    else:
        model = getattr(library, load.algorithm.upper())(**options)
    if is_sbx:
        model.learn(load.steps // 4)  # in which JAX compiles
    return time_call(partial(model.learn, load.steps), cpu_time)


def run_rltools(load: Workload, device: str, cpu_time: bool) -> Figures:
    import gymnasium
    import rltools

    def make_env() -> gymnasium.Env:
        """RLtools insists on actions in [-1, 1], and a wrapper would add to its time."""
        env = gymnasium.make(load.env)
        env.action_space = gymnasium.spaces.Box(-1, 1, env.action_space.shape)
        return env

    algorithm = getattr(rltools, load.algorithm.upper())
    module = algorithm(make_env, enable_evaluation=False, **load.rltools)
    state = module.State(0)
    return time_call(lambda: list(iter(state.step, True)), cpu_time)  # True is the last step


def time_call(function: Callable[[], object], cpu_time: bool) -> Figures:
    clock = time.process_time if cpu_time else time.perf_counter
    start = clock()
    function()
    return {"total": clock() - start}


def can_run(side: str, load: Workload) -> bool:
    if side == "SBX":
        return load.algorithm != "a2c" and not (load.ours.get("her") or load.is_recurrent)
    return side != "RLtools" or bool(load.rltools)


def measure(run: Callable[..., Figures], load: Workload, device: str, folder: str) -> Figures:
    os.chdir(folder)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder  # so that the first compilation is from nothing
    os.dup2(2, 1)  # what a library prints is no part of the table
    figures = run(load, device)
    return figures | {"megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def ratio(ours: list[Figures], theirs: list[Figures]) -> str:
    each = [b["total"] / a["total"] for a, b in zip(ours, theirs, strict=True)]
    return f"**{statistics.median(each):.2f}** ({', '.join(f'{x:.2f}' for x in each)})"


def row(load: Workload, runs: dict[str, list[Figures]], parts: Figures) -> dict[str, str]:
    def median(side: str, name: str) -> float:
        return statistics.median(run[name] for run in runs[side])

    cells = {"Our steps/s": f"{load.steps / median('ours', 'total'):,.0f}"}
    for peer in filter(runs.__contains__, ("SB3", *PEERS.values())):
        speed = f"{load.steps / median(peer, 'total'):,.0f}" if runs[peer] else ""
        cells[f"{peer}'s"] = speed
        cells[f"Ratio to {peer}"] = speed and ratio(runs["ours"], runs[peer])
    cells["Seconds recording, compiling"] = ", ".join(
        f"{median('ours', name):.2f}" for name in ("recording", "compiling")
    )
    cells["Peak MB, ours and SB3's"] = ", ".join(
        f"{median(side, 'megabytes'):.0f}" for side in ("ours", "SB3")
    )
    cells[f"% {', '.join(PARTS)}"] = ", ".join(
        f"{100 * parts[part] / parts['total']:.0f}" for part in PARTS
    )
    for side in filter(runs.__contains__, ("eager", "compile")):
        cells[side.capitalize()] = ratio(runs[side], runs["SB3"])
    if "compile" in runs:
        cells["Seconds to compile"] = ", ".join(f"{x['compiling']:.0f}" for x in runs["compile"])
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--peer", action="append", default=[], choices=PEERS, help="time it too")
    parser.add_argument("--eager", action="store_true", help="time fast_path=false too")
    parser.add_argument("--compile", action="store_true", help="time the compiled update too")
    parser.add_argument("--cpu-time", action="store_true", help="in place of wall time")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for ours")
    args = parser.parse_args()
    unknown = set(args.workloads) - WORKLOADS.keys()
    if unknown:
        parser.error(f"unknown workload {min(unknown)}; choose from {', '.join(WORKLOADS)}")
    for peer in args.peer:
        if find_spec(peer) is None:
            parser.error(f"{peer} is not installed; see --help")
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    ours = partial(run_ours, overrides=args.set, cpu_time=args.cpu_time)
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    theirs = partial(run_theirs, cpu_time=args.cpu_time)
    peers = {
        "SBX": partial(theirs, is_sbx=True),
        "RLtools": partial(run_rltools, cpu_time=args.cpu_time),
    }
    sides = {"ours": ours, "SB3": theirs} | {PEERS[x]: peers[PEERS[x]] for x in args.peer}
    sides |= {x: partial(ours, side=x) for x in ("eager", "compile") if getattr(args, x)}
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for number, name in enumerate(args.workloads):
            load = WORKLOADS[name]
            with tempfile.TemporaryDirectory() as folder:
                runs: dict[str, list[Figures]] = {side: [] for side in sides}
                for side in [x for x in sides if can_run(x, load)] * args.pairs:
                    job = pool.submit(measure, sides[side], load, args.device, folder)
                    runs[side].append(job.result())
                # Apart, as only our side would pay for the stopwatch.
                parts = pool.submit(
                    measure, partial(ours, side="parts"), load, args.device, folder
                ).result()
            cells = row(load, runs, parts)
            if number == 0:
                print(f"| Workload | {' | '.join(cells)} |\n|---|{'---|' * len(cells)}")
            print(f"| {name} | {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
