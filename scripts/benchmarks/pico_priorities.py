"""The priority head's accuracy on the expert's plans for fresh 20x20 maps, against the majority.

python scripts/benchmarks/pico_priorities.py [CKPT]
"""

import sys

import numpy as np
import torch

import lightning_rl
from lightning_rl.algorithms.pico.collector import FleetCollector
from lightning_rl.algorithms.pico.settings import PicoSettings
from lightning_rl.mapf.solving import DEFAULT_POLICY
from lightning_rl.mapf.task import MAX_STEPS, GridTask

if __name__ == "__main__":
    policy = lightning_rl.load(sys.argv[1] if len(sys.argv) > 1 else DEFAULT_POLICY).policy
    for agents in (8, 16, 32, 64):
        task = GridTask(agents=agents, size=[20], density=0.2, diagonal=policy.diagonal)
        fleet = FleetCollector(policy, task, PicoSettings(), 16, MAX_STEPS, 0, torch.Generator())
        pairs = []
        for _ in range(30):
            rollout = fleet.collect(demonstrate=True)
            with torch.no_grad():
                heads, memory = policy.net(*rollout.observation, rollout.memory)
            fleet.carry_on(memory)
            pairs.append(
                np.stack([x[rollout.live] for x in (heads.priority > 0, rollout.advanced)])
            )
        predicted, label = np.concatenate(pairs, axis=1)
        accuracy, majority = np.mean(predicted == label), max(label.mean(), 1 - label.mean())
        print(f"{agents} agents: {accuracy:.2%}; majority {majority:.2%}; {len(label):,} labels")
