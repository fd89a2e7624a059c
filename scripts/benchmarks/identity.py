"""Stable-Baselines3's identity envs and sb3-contrib's invalid-action envs, under default settings.

python scripts/benchmarks/identity.py [ENV ...] [--algorithms NAME ...] [--seeds 0 1 2]

Every algorithm that takes an env's actions is run. An episode pays at most 100, and 90 passes.
"""

import argparse
import tempfile

import lightning_rl

_IDENTITY = "stable_baselines3.common.envs:IdentityEnv"
_INVALID = "sb3_contrib.common.envs:InvalidActionEnv"
_ON_POLICY = ("ppo", "a2c")
# Each env's id, its arguments, and the algorithms that take its actions.
ENVS = {
    "discrete": (_IDENTITY, {"dim": 4}, (*_ON_POLICY, "dqn")),
    "multi-discrete": (f"{_IDENTITY}MultiDiscrete", {"dim": 4}, (*_ON_POLICY, "branching_dqn")),
    "multi-binary": (f"{_IDENTITY}MultiBinary", {"dim": 4}, (*_ON_POLICY, "branching_dqn")),
    "box": (f"{_IDENTITY}Box", {"eps": 0.5}, (*_ON_POLICY, "branching_dqn", "sac", "td3")),
    "invalid-discrete": (
        f"{_INVALID}Discrete",
        {"dim": 20, "n_invalid_actions": 10},
        (*_ON_POLICY, "dqn"),
    ),
    "invalid-multi-discrete": (
        f"{_INVALID}MultiDiscrete",
        {"dims": [2, 3], "n_invalid_actions": 1},
        (*_ON_POLICY, "branching_dqn"),
    ),
    "invalid-multi-binary": (
        f"{_INVALID}MultiBinary",
        {"dims": 3, "n_invalid_actions": 1},
        (*_ON_POLICY, "branching_dqn"),
    ),
}
_PASS = 90


def score(env: str, algorithm: str, seed: int, steps: int) -> float:
    name, kwargs, _ = ENVS[env]
    steps //= 10 if algorithm in ("sac", "td3") else 1
    with tempfile.TemporaryDirectory() as folder:
        config = {
            "seed": seed,
            "total_steps": steps,
            "algorithm": algorithm,
            "env": {"id": name, "kwargs": kwargs},
            "eval": {"every_steps": steps, "episodes": 10},
            "checkpoint": {"dir": folder},
            "tracking": {"enabled": False},
            "trainer": {"enable_progress_bar": False},
        }
        return lightning_rl.fit(config).eval_return_mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(ENVS))
    parser.add_argument("--algorithms", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, default=30_000, help="a tenth of it for SAC and TD3")
    args = parser.parse_args()
    passed = []
    for env in args.envs:
        for algorithm in ENVS[env][2]:
            if algorithm in (args.algorithms or [algorithm]):
                scores = [score(env, algorithm, seed, args.steps) for seed in args.seeds]
                passed += [x >= _PASS for x in scores]
                each = ", ".join(f"{x:.1f}" for x in scores)
                print(f"| {env} | {algorithm} | {each} |", flush=True)
    print(f"{sum(passed)} of {len(passed)} runs reached {_PASS}")


if __name__ == "__main__":
    main()
