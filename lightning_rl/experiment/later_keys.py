"""Config keys that the first release lacked. At these values, a config is the one that it ran."""

from typing import Any

LATER_KEYS: dict[str, Any] = {
    "fast_path": True,
    "init_from": None,
    "env.step_timeout": None,
    "env.info_keys": [],
    "env.schedule": {},
    "eval.env": {},
    "eval.seed": None,
    "algorithm.rounds": 4,
    "algorithm.relabel_weight": 0.0,
    "algorithm.priority_label": "progress",
}
OBSERVATIONS, REWARDS = "network.normalize_observations", "algorithm.normalize_rewards"
