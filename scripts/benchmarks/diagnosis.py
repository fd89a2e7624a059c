"""Check the diagnosis: runs broken in known ways must get their finding, and presets none.

python scripts/benchmarks/diagnosis.py [--seeds 0,1,2] [--preset-seeds 0]

It writes checkpoints and a dataset in the current folder.
"""

import argparse
import logging

import lightning_rl

CARTPOLE, PENDULUM = "env.id=CartPole-v1", "env.id=Pendulum-v1"
# What was broken, the overrides that do it, and the finding that it must get.
BROKEN = [
    ("DQN on MountainCar", "algorithm=dqn env.id=MountainCar-v0 total_steps=20000", "flat_return"),
    (
        "PPO on a FrozenLake with no time to reach the goal",
        "algorithm=ppo env.id=FrozenLake-v1 env.max_episode_steps=5 total_steps=10000",
        "no_reward",
    ),
    (
        "Epsilon-greedy DQN on Deep Sea 20",
        "algorithm=dqn env.id=lightning_rl/DeepSea-v0 env.kwargs.size=20 total_steps=10000",
        "no_reward",
    ),
    (
        "PPO with `lr` 1",
        f"algorithm=ppo {CARTPOLE} algorithm.lr=1 total_steps=15000",
        "entropy_collapse",
    ),
    (
        "A2C with `lr` 1",
        f"algorithm=a2c {CARTPOLE} algorithm.lr=1 total_steps=15000",
        "entropy_collapse",
    ),
    (
        "Gaussian PPO with `lr` 0.3",
        f"algorithm=ppo {PENDULUM} algorithm.lr=0.3 total_steps=15000",
        "unstable_updates",
    ),
    (
        "DQN with `lr` 1",
        f"algorithm=dqn {CARTPOLE} algorithm.lr=1 total_steps=15000",
        "flat_return",
    ),
    (
        "SAC with `lr` 1",
        f"algorithm=sac {PENDULUM} algorithm.lr=1 network.hidden=[64,64] total_steps=5000",
        "flat_return",
    ),
    (
        "PPO with `lr` 1e-7",
        f"algorithm=ppo {CARTPOLE} algorithm.lr=1e-7 total_steps=20000",
        "flat_return",
    ),
    (
        "PPO with no value loss",
        f"algorithm=ppo {PENDULUM} algorithm.value_weight=0 total_steps=25000",
        "weak_critic",
    ),
    (
        "Plain DQN with no lag in its target",
        f"algorithm=dqn {CARTPOLE} algorithm.variant=plain algorithm.target_every_steps=1 "
        "algorithm.loss=huber total_steps=15000",
        "diverging_values",
    ),
    ("PPO stopped early", f"algorithm=ppo {CARTPOLE} total_steps=10000", "still_rising"),
    ("DQN stopped early", f"algorithm=dqn {CARTPOLE} total_steps=10000", "still_rising"),
]
PRESETS = [
    "a2c/cartpole",
    "a2c/pendulum",
    "branching_dqn/pendulum",
    "dqn/bit_flipping",
    "dqn/cartpole",
    "dqn/deep_sea_langevin",
    "dqn/deep_sea_phe",
    "dqn/n_chain_federated",
    "lexicographic_dqn/deep_sea_treasure",
    "pico/paper",
    "ppo/cartpole",
    "ppo/cartpole_spiking",
    "ppo/drone_spiking",
    "ppo/deep_sea_rnd",
    "ppo/nearest_point",
    "ppo/reachable",
    "ppo/pendulum",
    "ppo/pick_and_aim",
    "ppo/taxi_masked",
    "ppo/throttle_limited",
    "pqn/cartpole",
    "pqn/minatar_breakout",
    "sac/torch_pendulum",
    "td3/pendulum",
    "sac/pendulum",  # whose episodes the next two learn from
    "bc/pendulum",
    "iql/pendulum",
]


def fit(preset: str | None, overrides: list[str], seed: str) -> lightning_rl.FitResult:
    quiet = ["tracking.enabled=false", "trainer.enable_progress_bar=false", "threads=1"]
    return lightning_rl.fit(preset, [*overrides, *quiet, f"seed={seed}"])


def rules(result: lightning_rl.FitResult) -> list[str]:
    return [finding.rule for finding in result.findings]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0,1,2", help="of the broken runs")
    parser.add_argument("--preset-seeds", default="0")
    args, misses = parser.parse_args(), 0
    logging.getLogger("lightning_rl").setLevel(logging.ERROR)
    for name, overrides, rule in BROKEN if args.seeds else ():
        found = [rules(fit(None, overrides.split(), seed)) for seed in args.seeds.split(",")]
        hits = sum(rule in each for each in found)
        misses += len(found) - hits
        print(f"| {name} | `{rule}` | {hits} of {len(found)} | {found}", flush=True)
    for seed in filter(None, args.preset_seeds.split(",")):
        for preset in PRESETS:
            is_offline = preset.startswith(("bc/", "iql/"))
            result = fit(preset, [f"dataset.path=swings-{seed}"] * is_offline, seed)
            if preset == "sac/pendulum":
                lightning_rl.collect(result, out=f"swings-{seed}", episodes=100)
            misses += bool(result.findings)
            print(
                preset,
                seed,
                result.eval_return_mean,
                result.last_checkpoint,
                *result.findings,
                flush=True,
            )
    print(f"{misses} miss(es)")


if __name__ == "__main__":
    main()
