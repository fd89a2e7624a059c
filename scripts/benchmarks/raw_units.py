"""Default settings on envs in awkward units, beside the same envs normalised by hand.

python scripts/benchmarks/raw_units.py [ALGORITHM ...] [--seeds 0 1 2] [--units NAME ...]

Scores are in the task's own units, so every row of an algorithm can be read against `by hand`.
"""

import argparse
import statistics
import tempfile
from typing import Any

import gymnasium as gym
import numpy as np

import lightning_rl


class Reach(gym.Env):
    """Push a point with momentum onto a target. Each of 25 steps pays up to 1, for being near."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, discrete: bool, units: list[float]) -> None:
        self.action_space = gym.spaces.Discrete(3) if discrete else gym.spaces.Box(-1, 1, (1,))
        self.discrete = discrete
        self.scale, self.shift, self.reward_scale, self.reward_shift = units

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.position, self.target = self.np_random.uniform(-1.5, 1.5, 2).tolist()
        self.speed, self.steps = 0.0, 0
        return self.observe(), {}

    def step(self, action: Any) -> Any:
        self.speed = 0.6 * self.speed + 0.6 * float(action - 1 if self.discrete else action[0])
        self.position += 0.25 * self.speed
        self.steps += 1
        reward = max(1 - abs(self.position - self.target) / 2, -1)
        paid = self.reward_scale * (reward + self.reward_shift)
        return self.observe(), paid, False, self.steps == 25, {}

    def observe(self) -> np.ndarray:
        state = np.array([self.position, self.speed, self.target])
        return (self.scale * (state + self.shift)).astype(np.float32)


# The scale and shift of observations, and then of rewards. Shifts are in the task's own units.
UNITS = {
    "by hand": [1, 0, 1, 0],
    "by hand, true": [1, 0, 1, 0],
    "unit": [1, 0, 1, 0],
    "1e-3": [1e-3, 5, 1e-3, 5],
    "1e3": [1e3, -100, 1e3, -100],
    "1e6": [1e6, 5, 1e6, 5],
    "mixed": [1e6, 1000, 1e-3, 1000],
    "1e6, off": [1e6, 5, 1e6, 5],
}
PINNED = {"by hand": False, "by hand, true": True, "1e6, off": False}  # the others are `auto`
STEPS = {"ppo": 40_000, "a2c": 40_000, "dqn": 20_000, "sac": 3_000, "td3": 3_000}


def score(name: str, units: str, seed: int) -> float:
    config: dict[str, Any] = {
        "seed": seed,
        "total_steps": STEPS[name],
        "algorithm": {"name": name},
        "env": {"id": Reach, "kwargs": {"discrete": name == "dqn", "units": UNITS[units]}},
        "eval": {"every_steps": STEPS[name], "episodes": 100, "seed": 0},
        "tracking": {"enabled": False},
        "trainer": {"enable_progress_bar": False},
    }
    if units in PINNED:
        keys = "network.normalize_observations", "algorithm.normalize_rewards"
        config |= dict.fromkeys(keys, PINNED[units])
    with tempfile.TemporaryDirectory() as folder:
        result = lightning_rl.fit(config | {"checkpoint": {"dir": folder}})
    _, _, scale, shift = UNITS[units]
    return result.eval_return_mean / scale - 25 * shift


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", default=["ppo", "sac", "dqn"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--units", nargs="+", choices=UNITS, default=list(UNITS))
    args = parser.parse_args()
    for name in args.algorithms:
        for units in args.units:
            scores = [score(name, units, seed) for seed in args.seeds]
            each = ", ".join(f"{x:.1f}" for x in scores)
            print(f"| {name} | {units} | {statistics.fmean(scores):.1f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
