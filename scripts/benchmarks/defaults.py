"""Default settings beside Stable-Baselines3's, given only an algorithm and an env.

python scripts/benchmarks/defaults.py [ALGORITHM ...] [--envs ID ...] [--seeds 0 1 2] [--side ours]

A score is the mean return of 20 greedy episodes at the end of training. Ours is what `fit`
reports, and Stable-Baselines3's is what its `evaluate_policy` gives. A row has the mean over the
seeds, half its 95% interval, and each seed's score.
"""

import argparse
import statistics
import tempfile
from functools import partial

import gymnasium as gym
import torch
from scipy import stats

import lightning_rl

DISCRETE = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3")
CONTINUOUS = ("MountainCarContinuous-v0", "Pendulum-v1", "Hopper-v5")
ENVS = {"ppo": DISCRETE + CONTINUOUS, "dqn": DISCRETE, "sac": CONTINUOUS}
STEPS = {"ppo": 100_000, "dqn": 100_000, "sac": 30_000}


def ours(name: str, env: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config = {"algorithm": name, "env": env, "seed": seed, "total_steps": STEPS[name]}
        quiet = {"tracking.enabled": False, "trainer.enable_progress_bar": False}
        once = {"eval.every_steps": STEPS[name], "eval.greedy": True, "checkpoint.dir": folder}
        return lightning_rl.fit(config | quiet | once).eval_return_mean


def sb3(name: str, env: str, seed: int) -> float:
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    make = partial(make_vec_env, partial(gym.make, env))  # given an id, it would allow rendering
    model = getattr(stable_baselines3, name.upper())("MlpPolicy", make(1, seed), seed=seed)
    return evaluate_policy(model.learn(STEPS[name]), make(20, seed + 1000), 20)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", default=list(ENVS))
    parser.add_argument("--envs", nargs="+", default=ENVS["ppo"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--side", choices=["ours", "sb3"], help="by default, both")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.algorithms:
        for env in (x for x in ENVS[name] if x in args.envs):
            for side in (x for x in (ours, sb3) if args.side in (None, x.__name__)):
                scores = [side(name, env, seed) for seed in args.seeds]
                half = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
                each = ", ".join(f"{x:.0f}" for x in scores)
                mean = f"{statistics.fmean(scores):.0f} ± {half:.0f}"
                print(f"| {name} | {env} | {side.__name__} | {mean} | {each} |", flush=True)


if __name__ == "__main__":
    main()
