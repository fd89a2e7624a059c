"""Upgrading what earlier releases stored, as it is read.

All knowledge of old formats is in this module. A migration writes explicit values for whatever the
old data left out, so that the data keeps its behaviour and readers need no defaults. Nothing here
imports torch, since the uploader process reads checkpoints too.
"""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlflow.entities import Run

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


# Runs


def upgrade_identity(section: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `run` field of a checkpoint's section, with the history that the oldest lack."""
    return {"history": {"": section.get("env_steps", 0)}, **section.get("run", {})}


def upgrade_run_params(params: Mapping[str, str]) -> dict[str, str]:
    """Add to an MLflow run's parameters the keys that its release did not have."""
    added: dict[str, Any] = {}
    if "total_steps" in params:  # else another program logged the run
        added |= {key: value for key, value in LATER_KEYS.items() if value != {}}
    if "algorithm.buffer_size" in params:
        added[REWARDS] = False
    as_text = {key: x if isinstance(x, str) else json.dumps(x) for key, x in added.items()}
    return as_text | dict(params)


# Sweeps


def without_added_keys(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Copy a config without the keys that are at the value which their absence stood for.

    A sweep finds its runs by a hash of this copy, so a new key does not make it start again.
    """
    kept = {}
    for key, value in config.items():
        name = prefix + key
        if name in LATER_KEYS and value == LATER_KEYS[name]:
            continue
        if name == REWARDS and value is False and "buffer_size" in config:
            continue
        kept[key] = without_added_keys(value, f"{name}.") if isinstance(value, dict) else value
    return kept


def find_point_runs(
    runs: Mapping[str, list["Run"]], key: str, key_without_auto: str
) -> list["Run"]:
    """Return a sweep point's runs, from all runs by their point's key.

    The oldest runs, which have no `fast_path` parameter, ran without normalisation where the same
    config file now gets `auto`. They count for the point until it has runs under its own key.
    """
    earlier = runs.get(key_without_auto, [])
    return runs.get(key) or [run for run in earlier if "fast_path" not in run.data.params]
