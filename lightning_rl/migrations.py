"""Upgrading what earlier releases stored, as it is read.

All knowledge of old formats is in this module. A migration writes explicit values for whatever the
old data left out, so that the data keeps its behaviour and readers need no defaults. Nothing here
imports torch, since the uploader process reads checkpoints too.
"""

from typing import Any

# Configs

# Keys that the oldest stored configs lack, at the values that reproduce those runs. Each group
# applies to a config that has its marker key, which only one family of algorithms has.
_ADDED_KEYS: dict[str, dict[str, Any]] = {
    "seed": {
        "fast_path": True,
        "init_from": None,
        "dataset": None,
        "network.spiking.memory": True,
        "network.spiking.population_in": None,
        "network.spiking.population_out": None,
        "env.step_timeout": None,
        "env.info_keys": [],
        "env.schedule": {},
        "env.vmas_agents": "joint",
        "eval.env": {},
        "eval.seed": None,
    },
    "algorithm.critic_max_grad_value": {
        "algorithm.normalize_values": False,
        "algorithm.agent_id": True,
    },
    "algorithm.priority_correction": {"algorithm.her": False, "algorithm.her_ratio": 0.8},
    "algorithm.sgld_steps": {
        "algorithm.adam_betas": [0.9, 0.999],
        "algorithm.adam_eps": None,
        "algorithm.quantiles": None,
        "algorithm.one_hot": False,
        "algorithm.summed_loss": False,
        "algorithm.redraw_every_steps": None,
    },
    "algorithm.bin_span": {"algorithm.initial_span": None, "algorithm.growth_steps": None},
    "algorithm.federation.sync": {
        "algorithm.federation.share": "weights",
        "algorithm.federation.threshold": 100.0,
    },
    "algorithm.priming_steps": {
        "algorithm.rounds": 4,
        "algorithm.relabel_weight": 0.0,
        "algorithm.priority_label": "progress",
    },
}
LATER_KEYS = {key: value for group in _ADDED_KEYS.values() for key, value in group.items()}
OBSERVATIONS, REWARDS = "network.normalize_observations", "algorithm.normalize_rewards"
