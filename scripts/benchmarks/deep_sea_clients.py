"""Episodes and bytes that a federation needs to solve Deep Sea, against the number of clients.

python scripts/benchmarks/deep_sea_clients.py --clients 1,2,4,8

Each scheme lies between two controls: clients that never meet, and one learner that has all their
envs, updates and memory. Episodes are over all clients; see deep_sea.py for what solves it.
"""

import argparse
from statistics import fmean

from deep_sea import numbers, run

from lightning_rl.config import read_config

PRESET = "dqn/deep_sea_shared"
SCHEMES = {  # keys of algorithm.federation
    "pooled": ["enabled=false"],
    "transitions": ["sync=periodic"],
    "determinant": [],
    "weights": ["sync=periodic", "share=weights"],
    "alone": ["sync=never"],
}


def overrides(scheme: str, clients: int, given: list[str]) -> list[str]:
    own = [f"algorithm.federation.{key}" for key in (f"clients={clients}", *SCHEMES[scheme])]
    if scheme == "pooled":
        config = read_config([PRESET], given).resolve()
        own.append(f"env.num_envs={clients * config.env.num_envs}")
        for key in ("updates_per_rollout", "buffer_size"):
            own.append(f"algorithm.{key}={clients * getattr(config.algorithm, key)}")
    return [*given, *own]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=numbers, default=[1, 2, 4, 8])
    parser.add_argument("--schemes", nargs="+", choices=SCHEMES, default=list(SCHEMES))
    parser.add_argument("--size", type=int, default=20)
    parser.add_argument("--seeds", type=numbers, default=range(5))
    parser.add_argument("--episodes", type=int, default=10_000, help="the budget, over all clients")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    rows = ["| Clients | Scheme | Episodes | Mean | Rounds | MB |"]
    for clients in args.clients:
        # One client has nobody to share with, and is its own pool.
        for scheme in args.schemes if clients > 1 else ["pooled"]:
            own = overrides(scheme, clients, args.set)
            dives = [run(PRESET, args.size, seed, args.episodes, own) for seed in args.seeds]
            each = ", ".join(f"{'' if x.solved else '>'}{x.episodes}" for x in dives)
            rows.append(
                f"| {clients} | {scheme} | {each} | {fmean(x.episodes for x in dives):.0f} "
                f"| {fmean(x.rounds for x in dives):.1f} "
                f"| {fmean(x.bytes for x in dives) / 1e6:.2f} |"
            )
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
