"""Upgrading what earlier releases stored, as it is read.

All knowledge of old formats is in this module. A migration writes explicit values for whatever the
old data left out, so that the data keeps its behaviour and readers need no defaults. Nothing here
imports torch, since the uploader process reads checkpoints too.
"""

import copy
import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

if TYPE_CHECKING:
    from mlflow.entities import Run

FORMAT_VERSION = 2  # of a checkpoint
SECTION = "lightning_rl"  # our key in Lightning's checkpoint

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
_MOVED_CLASSES = {"lightning_rl.algorithms.dqn.federated:DQN": "lightning_rl.algorithms.dqn:DQN"}


def upgrade_config(config: dict[str, Any]) -> None:
    """Complete a stored config in place. One that is complete already is left as it is."""
    for marker, added in _ADDED_KEYS.items():
        if marker.rpartition(".")[2] in _parent(config, marker):
            for key, value in added.items():
                _parent(config, key).setdefault(key.rpartition(".")[2], copy.deepcopy(value))
    algorithm = config.get("algorithm", {})
    if "priority_correction" in algorithm:
        algorithm.setdefault("normalize_rewards", False)
    if algorithm.get("class_path") in _MOVED_CLASSES:
        algorithm["class_path"] = _MOVED_CLASSES[algorithm["class_path"]]


def _parent(config: dict[str, Any], key: str) -> dict[str, Any]:
    """The section that holds a dotted key, or an empty one if there is none."""
    for name in key.split(".")[:-1]:
        config = config[name] if isinstance(config.get(name), dict) else {}
    return config


# Checkpoints


def upgrade_section(section: dict[str, Any]) -> None:
    """Upgrade the fields that are read without torch: those that say which run this is."""
    if section["format_version"] == 1 and "env_steps" in section:
        section["run"] = {"history": {"": section["env_steps"]}} | (section.get("run") or {})


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Bring a checkpoint of any earlier format to the current one, in place."""
    section = checkpoint[SECTION]
    upgrade_section(section)
    if section["format_version"] == 1:
        _format_1_to_2(checkpoint)
    section["format_version"] = FORMAT_VERSION


def _format_1_to_2(checkpoint: dict[str, Any]) -> None:
    """Format 1 gained fields without a new number, so any of those may be missing."""
    section = checkpoint[SECTION]
    config, policy = section["config"], section["policy"]
    if "fast_path" not in config and checkpoint.get("optimizer_states"):
        section["unmatched_optimizer"] = True  # see `upgrade_optimizer`
    upgrade_config(config)
    upgrade_config({"seed": 0, "network": policy["network"]})
    policy.setdefault("expects_mask", False)
    policy.setdefault("weight_bits", None)

    shown = {  # by its normalisers alone
        "observations": policy["network"]["normalize_observations"],
        "rewards": "reward_normalizer.mean" in checkpoint["state_dict"],
    }
    normalization = section.setdefault("normalization", shown)
    normalization["saw_nonzero_reward"] = normalization.pop("was_paid", True)

    settings = section["settings"] = {}
    if isinstance(config.get("algorithm", {}).get("weight_noise"), float):
        settings["algorithm.weight_noise"] = config["algorithm"]["weight_noise"]
    for parts in (section.get("local") or {}).get("ranks", ()):
        settings |= parts.get("replay/meaning", {})
    settings[REWARDS] = normalization["rewards"]

    section["evaluations"] = [
        {f"eval/return_{index or 'mean'}": value for index, value in enumerate(returns)}
        for returns in section.get("evaluations", ())
    ]
    for key, value in section.get("task", {}).items():
        if not re.fullmatch("[0-9a-f]{64}", str(value)):
            section["task"][key] = task_digest(value)
    if "server" in section:
        section["server"].setdefault("waited", 0)
    for client in section.get("clients", ()):
        if "optimizers" not in client:  # the state of its one optimiser, without the groups
            client["optimizers"] = [{"state": client.pop("optimizer")}]
        client.setdefault("schedulers", [])
        client.setdefault("information", None)
    for local in _local_states(section):
        local.setdefault("lacks_episodes", False)
        local.setdefault("failures", 0)
        for parts in local["ranks"]:
            _upgrade_parts(parts)


def _local_states(section: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (x["local"] for x in (section, *section.get("clients", ())) if x.get("local"))


def _upgrade_parts(parts: dict[str, Any]) -> None:
    parts.pop("replay/meaning", None)
    if "episode_numbers" in parts.get("collector", ()):
        parts["collector"].setdefault("scheduled_at", [])
    if "ring" in parts.get("replay", ()):
        parts["replay"].setdefault("exchange", (0, False))
    world = parts.get("fleet", {}).get("world")
    if world and "queues" not in world:  # PICO's worlds, none of them lifelong
        cells = world["cells"]
        world["reached"] = cells.new_zeros(cells.shape)
        world["queues"] = cells.new_full((*cells.shape, 1), -1)


def task_digest(plain: object) -> str:
    """What stands for a value of the `env` section in a checkpoint, since it may be a secret."""
    return hashlib.sha256(yaml.safe_dump(plain).encode()).hexdigest()


def upgrade_optimizer(checkpoint: dict[str, Any], is_kept: Sequence[bool]) -> None:
    """Finish upgrading the first optimiser's state, which takes a look at the live optimiser.

    In the oldest checkpoints it has either none of the parameters of modules that a subclass added,
    or all of them, even those that a later optimiser has too.

    Args:
        checkpoint: One that is being resumed.
        is_kept: For each parameter of its first group, added ones included, whether it stays there.
    """
    if not checkpoint[SECTION].pop("unmatched_optimizer", False):
        return
    saved = checkpoint["optimizer_states"][0]
    group = saved["param_groups"][0]
    numbers = group["params"]
    if len(numbers) == len(is_kept):
        group["params"] = list(itertools.compress(numbers, is_kept))
        for number in set(numbers) - set(group["params"]):
            saved["state"].pop(number, None)
    else:
        first = sum(len(each["params"]) for each in saved["param_groups"])
        group["params"] = [*numbers, *range(first, first + sum(is_kept) - len(numbers))]


def is_abandoned_branch(path: Path, history: dict[str, int]) -> bool:
    """Whether a checkpoint with no history was set aside because its run was resumed earlier on."""
    return history.keys() == {""} and bool(re.fullmatch(r"(last|best)-v\d+\.ckpt", path.name))


# Runs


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
