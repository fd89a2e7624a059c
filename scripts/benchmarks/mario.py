"""Score checkpoints of dqn/mario_federated, or a random policy, on each level in the same episodes.

python scripts/benchmarks/mario.py random checkpoints/last.ckpt --episodes 20
"""

import argparse
import dataclasses

import torch

import lightning_rl
from lightning_rl.config import read_config
from lightning_rl.core.evaluation import Evaluator
from lightning_rl.data.episodes import evaluation_statistics
from lightning_rl.envs.interface import inspect_env
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.nn.uniform import UniformPolicy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("players", nargs="+", help="a checkpoint, or the word random")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    torch.set_num_threads(1)
    config = read_config(["dqn/mario_federated"], args.set).resolve()
    print("| Player | Level | Return | Standard error | Furthest x | Flags | Steps |")
    for player in args.players:
        for env in config.algorithm.federation.envs(config.env):
            interface = inspect_env(env)
            if player == "random":
                spaces = interface.observation_space, interface.action_space
                policy = UniformPolicy(*spaces, config.network)
            else:
                policy = lightning_rl.load(player).policy
            settings = dataclasses.replace(config.eval, greedy=player != "random")
            seed = derive_seed(config.seed, "fresh episodes")
            episodes = Evaluator(env, interface, settings).play(policy, seed, range(args.episodes))
            means = evaluation_statistics(episodes)
            error = means["return_std"] / max(args.episodes - 1, 1) ** 0.5
            flags = means["flag"] * args.episodes
            cells = (means["return_mean"], error, means["x_position"], flags, means["length_mean"])
            print(f"| {player} | {env.id} |", *(f"{x:.0f} |" for x in cells), flush=True)


if __name__ == "__main__":
    main()
