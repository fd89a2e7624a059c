"""Config keys that the first release lacked. At these values, a config is the one that it ran."""

from typing import Any

LATER_KEYS: dict[str, Any] = {
    "fast_path": True,
    "init_from": None,
    "dataset": None,
    "network.spiking.memory": True,
    "network.spiking.population_in": None,
    "network.spiking.population_out": None,
    "algorithm.initial_span": None,
    "algorithm.growth_steps": None,
    "env.step_timeout": None,
    "env.info_keys": [],
    "env.schedule": {},
    "env.vmas_agents": "joint",
    "algorithm.normalize_values": False,
    "algorithm.agent_id": True,
    "eval.env": {},
    "eval.seed": None,
    "algorithm.rounds": 4,
    "algorithm.relabel_weight": 0.0,
    "algorithm.priority_label": "progress",
    "algorithm.adam_betas": [0.9, 0.999],
    "algorithm.adam_eps": None,
    "algorithm.her": False,
    "algorithm.her_ratio": 0.8,
    "algorithm.quantiles": None,
    "algorithm.one_hot": False,
    "algorithm.summed_loss": False,
    "algorithm.redraw_every_steps": None,
    "algorithm.federation.share": "weights",
    "algorithm.federation.threshold": 100.0,
}
OBSERVATIONS, REWARDS = "network.normalize_observations", "algorithm.normalize_rewards"
