"""Collection from many envs at once, on one thread: its speed and its memory.

python scripts/benchmarks/batched.py [speed] [memory] [atari] [--device cuda]

`speed` sets the collector beside a bare loop of the same policy and env, which keeps nothing.
`memory` is the peak of resident memory above that of the built envs and policy, in a new process.
`atari` sets ale-py's vector env beside single games, under the Nature CNN.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"

import gymnasium as gym
import pytorch_lightning as pl
import torch

import lightning_rl
from lightning_rl.data.collector import Collector
from lightning_rl.data.episodes import training_statistics
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig, PixelsConfig
from lightning_rl.envs.interface import inspect_env
from lightning_rl.envs.vectorize import make_training_envs
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig

ENVS = ("CartPole-v1", "lightning_rl/TorchCartPole-v0", "lightning_rl/TorchPendulum-v0")
STEPS, LONG_ROLLOUT, REPEATS = 32, 128, 5


def make_collector(config: EnvConfig, device: torch.device, **network: Any) -> Collector:
    interface, count = inspect_env(config), config.num_envs
    torch.manual_seed(0)
    spaces = interface.observation_space, interface.action_space
    policy = ActorCriticPolicy(*spaces, NetworkConfig(**network)).to(device)
    envs = make_training_envs(config, interface, count, device)
    generator = torch.Generator(device).manual_seed(0)
    return Collector(envs, policy, seed=0, indices=range(count), name="", generator=generator)


def collection(collector: Collector) -> Callable[[], None]:
    def run() -> None:
        collector.collect(STEPS)
        training_statistics(collector.take_episodes())

    return run


def bare_loop(id: str, collector: Collector, device: torch.device) -> Callable[[], None]:
    policy, count, is_torch = collector.policy, collector.envs.num_envs, "Torch" in id
    env = gym.make_vec(id, count, **({"device": device} if is_torch else {}))
    observation, state = env.reset(seed=0)[0], policy.initial_state(count)
    generator = torch.Generator(device).manual_seed(0)

    @torch.no_grad()
    def run() -> None:
        nonlocal observation
        for _ in range(STEPS):
            action, _ = policy(torch.as_tensor(observation, device=device), state, None, generator)
            action = action.view(env.action_space.shape)
            observation = env.step(action if is_torch else action.cpu().numpy())[0]
        torch.as_tensor(observation)[0].cpu()  # waits for a GPU

    return run


def seconds(*runs: Callable[[], None]) -> list[float]:
    """The median time of each, taking turns after a warm-up."""

    def once(run: Callable[[], None]) -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    rounds = [[once(run) for run in runs] for _ in range(REPEATS + 1)]
    return [statistics.median(times[1:]) for times in zip(*rounds, strict=True)]


def speed(device: torch.device) -> None:
    print("| Env | Envs | Collector, ns a step | Bare loop | Ratio |\n|---|--:|--:|--:|--:|")
    for id, count in [(id, count) for id in ENVS for count in (4096, 40_960)]:
        collector = make_collector(EnvConfig(id=id, num_envs=count, vectorization="native"), device)
        times = seconds(collection(collector), bare_loop(id, collector, device))
        ours, bare = (1e9 * x / (STEPS * count) for x in times)
        print(f"| `{id}`, native | {count:,} | {ours:.0f} | {bare:.0f} | {bare / ours:.2f} |")


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def start_measuring() -> float:
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    return megabytes("VmRSS")


def size_of(rollout: Rollout) -> float:
    return sum(x.nbytes for x in vars(rollout).values() if torch.is_tensor(x)) / 2**20


def collection_memory(id: str, count: int) -> tuple[float, float]:
    config = EnvConfig(id=id, num_envs=count, vectorization="native")
    collector = make_collector(config, torch.device("cpu"))
    before = start_measuring()
    size = size_of(collector.collect(LONG_ROLLOUT))
    return size, megabytes("VmHWM") - before


def training_memory(id: str, count: int) -> float:
    class Meter(pl.Callback):
        def on_train_epoch_start(self, trainer: pl.Trainer, algorithm: Any) -> None:
            self.before = start_measuring()

    config = {
        "total_steps": int(1.5 * LONG_ROLLOUT * count),
        "env": {"id": id, "num_envs": count, "vectorization": "native"},
        "algorithm": {"name": "ppo", "rollout_steps": LONG_ROLLOUT, "epochs": 1},
        "algorithm.normalize_rewards": False,
        "network.normalize_observations": False,
        "eval": {"episodes": 0},
        "tracking": {"enabled": False},
        "trainer": {"accelerator": "cpu", "enable_progress_bar": False},
    }
    with tempfile.TemporaryDirectory() as folder:
        overrides = ["algorithm.batch_size=4096", f"checkpoint.dir={folder}"]
        lightning_rl.fit(config, overrides, callbacks=[meter := Meter()])
    return megabytes("VmHWM") - meter.before


def memory(device: torch.device) -> None:
    print("| Env | Envs | Rollout, MB | Collecting | Training by PPO |\n|---|--:|--:|--:|--:|")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for id, count in [(ENVS[0], 4096), (ENVS[1], 4096), (ENVS[1], 40_960)]:
            size, collecting = pool.submit(collection_memory, id, count).result()
            training = pool.submit(training_memory, id, count).result()
            peaks = " | ".join(f"{x:.0f} ({x / size:.1f}x)" for x in (collecting, training))
            print(f"| `{id}` | {count:,} | {size:.0f} | {peaks} |", flush=True)


def atari(device: torch.device) -> None:
    print("| Stepping | Steps a second |\n|---|--:|")
    ways = [("in_process", None), ("subprocess", 2), ("native", 1), ("native", 2)]
    game = {"id": "ALE/Pong-v5", "num_envs": 8, "pixels": PixelsConfig()}
    configs = [EnvConfig(**game, vectorization=way, workers=workers) for way, workers in ways]
    collectors = [make_collector(config, device, hidden=[]) for config in configs]
    for (way, workers), taken in zip(ways, seconds(*map(collection, collectors)), strict=True):
        name = f"`{way}`" + (f", `workers={workers}`" if workers else "")
        print(f"| {name} | {STEPS * game['num_envs'] / taken:,.0f} |")
    for collector in collectors:
        collector.envs.close()


def main() -> None:
    parts = {part.__name__: part for part in (speed, memory, atari)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"unknown part {min(unknown)}; choose from {', '.join(parts)}")
    for name in args.parts:
        parts[name](torch.device(args.device))
        print(flush=True)


if __name__ == "__main__":
    main()
