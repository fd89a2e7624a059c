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
        "network.spiking.fields": "learned",
        "network.spiking.population_out": None,
        "env.step_timeout": None,
        "env.info_keys": [],
        "env.schedule": {},
        "env.action_bounds": None,
        "env.vmas_agents": "joint",
        "env.observation_keys": [],
        "env.max_items": 64,
        "env.max_edges": None,
        "network.graph_rounds": 3,
        "eval.env": {},
        "eval.seed": None,
        "eval.opponent": "random",
    },
    "algorithm.clip_schedule": {
        "algorithm.cost_limit": None,
        "algorithm.past_opponents": 0.35,
        "algorithm.random_opponents": 0.3,
        "algorithm.opponent_pool_size": 16,
        "algorithm.game_entropy_weight": 0.1,
    },
    "algorithm.q_lambda": {"algorithm.bonus": None},
    "algorithm.critic_max_grad_value": {
        "algorithm.bonus": None,
        "algorithm.normalize_values": False,
        "algorithm.agent_id": True,
    },
    "algorithm.priority_correction": {
        "algorithm.her": False,
        "algorithm.her_ratio": 0.8,
        "algorithm.bonus": None,
    },
    "algorithm.sgld_steps": {
        "algorithm.adam_betas": [0.9, 0.999],
        "algorithm.adam_eps": None,
        "algorithm.quantiles": None,
        "algorithm.one_hot": False,
        "algorithm.summed_loss": False,
        "algorithm.redraw_every_steps": None,
    },
    "algorithm.epsilon_end": {"algorithm.joint_actions": False},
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
OBSERVATIONS, REWARDS = "network.normalize_observations", "algorithm.normalize_rewards"
_CNN_LAYER_NORM = "network.cnn_layer_norm"  # an added key too; see `_had_cnn_layer_norm`
_REWARD_FAMILIES = {"critic_max_grad_value", "priority_correction", "q_lambda", "expectile"}
# Keys whose default has changed, at the earlier default.
_EARLIER_DEFAULTS = {
    "eval.greedy": True,
    "algorithm.joint_actions": False,
    "algorithm.loss": "huber",
    "algorithm.summed_loss": False,
    "algorithm.sgld_decay": 0.0,
}
# Those of one family, each with its earlier and its present default. MAPPO has its own.
_PPO_DEFAULTS = {"lr": (3e-4, 6e-4), "epochs": (4, 10), "batch_size": (256, 128)}
_OFFLINE_DEFAULTS = {"lr": (3e-3, None)}
_MOVED_CLASSES = {"lightning_rl.algorithms.dqn.federated:DQN": "lightning_rl.algorithms.dqn:DQN"}


def upgrade_config(config: dict[str, Any]) -> None:
    """Complete a stored config in place. One that is complete already is left as it is."""
    for marker, added in _ADDED_KEYS.items():
        if _name(marker) in _parent(config, marker):
            for key, value in added.items():
                _parent(config, key).setdefault(_name(key), copy.deepcopy(value))
    config.get("network", {}).setdefault(_name(_CNN_LAYER_NORM), _had_cnn_layer_norm(config))
    algorithm = config.get("algorithm", {})
    if "priority_correction" in algorithm:
        algorithm.setdefault("normalize_rewards", False)
    if algorithm.get("class_path") in _MOVED_CLASSES:
        algorithm["class_path"] = _MOVED_CLASSES[algorithm["class_path"]]


def settings_at_earlier_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """The `algorithm` settings of a stored config that have what was once their default."""
    earlier = {key.removeprefix("algorithm."): x for key, x in _EARLIER_DEFAULTS.items()}
    earlier |= {name: before for name, (before, _) in _family_defaults(config).items()}
    return {key: x for key, x in config["algorithm"].items() if earlier.get(key, ...) == x}


def _family_defaults(config: dict[str, Any]) -> Mapping[str, tuple[float, float | None]]:
    settings = config["algorithm"]
    if config.get("dataset") and "rollout_steps" not in settings:
        return _OFFLINE_DEFAULTS if "lr" in settings else {}
    return _PPO_DEFAULTS if "clip_schedule" in settings and "critic_input" not in settings else {}


def _had_cnn_layer_norm(config: Mapping[str, Any]) -> bool:
    """Before it had a key of its own, only PQN had it, with `network.layer_norm`."""
    return "learn_scale" in config.get("algorithm", {}) and config["network"]["layer_norm"]


def _name(key: str) -> str:
    return key.rpartition(".")[2]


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
    no_curves = {"first_step": section.get("env_steps", 0), "reward_range": [], "points": {}}
    section.setdefault("curves", no_curves)
    section["format_version"] = FORMAT_VERSION


def _format_1_to_2(checkpoint: dict[str, Any]) -> None:
    """Format 1 gained fields without a new number, so any of those may be missing."""
    section = checkpoint[SECTION]
    config, policy = section["config"], section["policy"]
    if "fast_path" not in config and checkpoint.get("optimizer_states"):
        section["unmatched_optimizer"] = True  # see `upgrade_optimizer`
    upgrade_config(config)
    upgrade_config(config | {"network": policy["network"]})
    _show_critic_group_to_actor(config, policy["observation_space"])
    is_pico = "priming_steps" in config.get("algorithm", {})
    policy["acts_greedily"] = config.get("eval", {}).get("greedy") is True if is_pico else None
    policy.setdefault("expects_mask", False)
    policy.setdefault("weight_bits", None)

    settings = section["settings"] = {}
    if isinstance(config.get("algorithm", {}).get("weight_noise"), float):
        settings["algorithm.weight_noise"] = config["algorithm"]["weight_noise"]
    for parts in (section.get("local") or {}).get("ranks", ()):
        settings |= parts.get("replay/meaning", {})
    _write_out_normalization(checkpoint)

    section["is_pretrained"] = config.get("init_from") is not None
    section["evaluations"] = [
        {f"eval/return_{index or 'mean'}": value for index, value in enumerate(returns)}
        for returns in section.get("evaluations", ())
    ]
    for key, value in section.get("task", {}).items():
        if not re.fullmatch("[0-9a-f]{64}", str(value)):
            section["task"][key] = task_digest(value)
    if "stage_shares" in config.get("algorithm", {}):  # lexicographic PPO
        weights = checkpoint["state_dict"]
        for name in [x for x in weights if x.startswith("priorities.")]:
            weights[name.replace("priorities", "_objective", 1)] = weights.pop(name)
    if "server" in section:
        section["server"].setdefault("waited", 0)
    for client in section.get("clients", ()):
        if "optimizers" not in client:  # the state of its one optimiser, without the groups
            client["optimizers"] = [{"state": client.pop("optimizer")}]
        client["state"] = {SECTION: {}}
        client.setdefault("schedulers", [])
        client.setdefault("information", None)
    for local in _local_states(section):
        local.setdefault("lacks_episodes", False)
        local.setdefault("failures", 0)
        for parts in local["ranks"]:
            _upgrade_parts(parts)


def _show_critic_group_to_actor(config: dict[str, Any], space: dict[str, Any]) -> None:
    """A single env's `critic` part was an observation like any other."""
    keys = [key for key, _ in space["spaces"]] if space["type"] == "Dict" else []
    if "critic" in keys and {"policy", "actor"} & set(keys):
        config["env"]["observation_keys"] = keys


def _write_out_normalization(checkpoint: dict[str, Any]) -> None:
    """`auto` was decided before training, and reward units were measured then and kept fixed."""
    section = checkpoint[SECTION]
    network, algorithm = section["policy"]["network"], section["config"].get("algorithm", {})
    if network["normalize_observations"] == "auto":  # which to a policy meant off
        network["normalize_observations"] = False
    _parent(section["config"], OBSERVATIONS)["normalize_observations"] = network[
        "normalize_observations"
    ]
    has_running_scale = "reward_normalizer.mean" in checkpoint["state_dict"]
    decided = section.pop("normalization", {"rewards": has_running_scale})
    if "normalize_rewards" in algorithm and algorithm.keys() & _REWARD_FAMILIES:
        units = {"baseline": decided.get("baseline", 0.0), "spread": decided.get("spread", 1.0)}
        is_scale_alone = has_running_scale and units == {"baseline": 0, "spread": 1}
        value = decided["rewards"] and (is_scale_alone or units)
        algorithm["normalize_rewards"] = section["settings"][REWARDS] = value


def _local_states(section: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (x["local"] for x in (section, *section.get("clients", ())) if x.get("local"))


def _upgrade_parts(parts: dict[str, Any]) -> None:
    parts.pop("replay/meaning", None)
    if "episode_numbers" in parts.get("collector", ()):
        parts["collector"].setdefault("scheduled_at", [])
    if "ring" in parts.get("replay", ()):
        parts["replay"].setdefault("exchange", (0, False))
        ring = parts["replay"]["ring"]  # each of its arrays becomes a list of blocks
        ring["fields"] = {name: [rows] for name, rows in ring["fields"].items()}
        if ring["frames"]:
            ring["frames"]["ring"] = [ring["frames"]["ring"]]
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
        for marker, group in _ADDED_KEYS.items():
            if marker == "seed" or marker in params:
                added |= {key: value for key, value in group.items() if value != {}}
        is_pqn = "algorithm.learn_scale" in params
        added[_CNN_LAYER_NORM] = is_pqn and params.get("network.layer_norm", False)
    if "algorithm.buffer_size" in params:
        added[REWARDS] = False
    as_text = {key: x if isinstance(x, str) else json.dumps(x) for key, x in added.items()}
    return as_text | dict(params)


# Sweeps


def without_added_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Copy a config without the keys that are at the value which their absence stood for.

    A sweep finds its runs by a hash of this copy, so a new key does not make it start again.
    """
    added = {key: value for group in _ADDED_KEYS.values() for key, value in group.items()}
    added[_CNN_LAYER_NORM] = _had_cnn_layer_norm(config)
    if "buffer_size" in config["algorithm"]:
        added[REWARDS] = False
    kept = copy.deepcopy(config)
    for key, value in added.items():
        if _parent(kept, key).get(_name(key), ...) == value:
            del _parent(kept, key)[_name(key)]
    return kept


def earlier_defaults(config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The earlier default of each key of `config` that the user has not `given`, if it changed."""
    of_family = {
        f"algorithm.{name}": before
        for name, (before, now) in _family_defaults(config).items()
        if config["algorithm"][name] == now
    }
    of_family[_CNN_LAYER_NORM] = _had_cnn_layer_norm(config)
    return {
        key: earlier
        for key, earlier in (_EARLIER_DEFAULTS | of_family).items()
        if _name(key) in _parent(config, key).keys() - _parent(given, key).keys()
    }


def earlier_configs(config: dict[str, Any], defaults: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The forms in which releases with these `defaults` may have hashed a config, oldest last."""
    forms = [_with(config, defaults)]
    if config["algorithm"].get("quantiles"):  # a preset gave the unused `loss` its earlier default
        forms.append(_with(forms[0], {"algorithm.loss": "huber"}))
    for key in _left_auto(config):  # `auto` was hashed as off where it came to that
        forms += [_with(form, {key: False}) for form in forms]
    return forms


def config_in_sweep(
    config: dict[str, Any], defaults: Mapping[str, Any], runs: Sequence["Run"]
) -> dict[str, Any]:
    """The config for a new point of a sweep that has these `runs`, so that it compares with them.

    If an earlier release began the sweep, the point keeps that release's `defaults`.
    """
    earlier = [run for run in runs if _is_of_earlier_release(run)]
    if not earlier:
        return config
    off = {
        key: False
        for key in _left_auto(config)
        if all(run.data.tags.get(f"decided.{key}", "false") == "false" for run in earlier)
    }
    return _with(config, {**defaults, **off})


def _is_of_earlier_release(run: "Run") -> bool:
    params = run.data.params
    is_oldest = "total_steps" in params and "fast_path" not in params
    return is_oldest or f"decided.{OBSERVATIONS}" in run.data.tags


def _left_auto(config: dict[str, Any]) -> list[str]:
    return [
        key for key in (OBSERVATIONS, REWARDS) if _parent(config, key).get(_name(key)) == "auto"
    ]


def _with(config: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    changed = copy.deepcopy(config)
    for key, value in values.items():
        _parent(changed, key)[_name(key)] = value
    return changed


def find_point_runs(
    runs: Mapping[str, list["Run"]], keys: Sequence[str], config: dict[str, Any]
) -> list["Run"]:
    """Return a sweep point's runs, from all runs by their point's key.

    Runs of an earlier release count for the point until it has runs under its own key, `keys[0]`.
    The other `keys` are those of `earlier_configs`, which another point may have today.
    """

    def is_of_this_point(run: "Run") -> bool:
        params = run.data.params
        had_auto = all(params.get(key) == "auto" for key in _left_auto(config))
        return "fast_path" not in params or (had_auto and _is_of_earlier_release(run))

    earlier = (list(filter(is_of_this_point, runs.get(key, []))) for key in keys[1:])
    return runs.get(keys[0]) or next(filter(None, earlier), [])
