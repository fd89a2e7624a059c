"""XQC on Ant-v5, with the contact forces shown to both of its networks or to only one.

python scripts/benchmarks/contact_forces.py [both actor critics] [--seeds 0,1,2]

`sample_efficiency.py ant` gives the score when neither sees them.
"""

import argparse
import statistics

import gymnasium as gym
import numpy as np
import preset_runs
from sample_efficiency import EPISODES

BODY_INPUTS = 27  # positions and velocities, which the contact forces follow


class ShowContacts(gym.ObservationWrapper):
    """Gives the actor and the critics an observation each. Only that of `to` has the forces."""

    def __init__(self, env: gym.Env, to: str) -> None:
        super().__init__(env)
        (size,) = env.observation_space.shape
        self.sizes = {
            "policy": size if to == "actor" else BODY_INPUTS,
            "critic": size if to == "critics" else BODY_INPUTS,
        }
        self.observation_space = gym.spaces.Dict(
            {k: gym.spaces.Box(-np.inf, np.inf, (n,), np.float64) for k, n in self.sizes.items()}
        )

    def observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return {key: observation[:size].copy() for key, size in self.sizes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("viewers", nargs="*", default=["both", "actor", "critics"])
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    if unknown := set(args.viewers) - {"both", "actor", "critics"}:
        parser.error(f"{', '.join(unknown)} is not one of both, actor and critics")
    rows = ["| Who sees the contact forces | Mean | Each seed |\n|---|--:|---|"]
    for viewer in args.viewers:
        overrides = ["env.kwargs.include_cfrc_ext_in_observation=true", "threads=1", *args.set]
        if viewer != "both":
            wrapper = f"{{class_path: contact_forces.ShowContacts, init_args: {{to: {viewer}}}}}"
            overrides.append(f"env.wrappers=[{wrapper}]")
        scores = [
            preset_runs.train("xqc/ant", [*overrides, f"seed={seed}"], EPISODES).last
            for seed in args.seeds.split(",")
        ]
        each = ", ".join(f"{x:.0f}" for x in scores)
        rows.append(f"| {viewer} | {statistics.mean(scores):.0f} | {each} |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
