"""`init_from`: a new run that starts from another's weights."""

import re
from typing import Any

import torch
from torch import Tensor

from lightning_rl.config import Config
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.data.checkpoint import SECTION
from lightning_rl.errors import InputError, SettingError
from lightning_rl.experiment.changed_settings import warn_of_changes
from lightning_rl.experiment.resuming import changed_network_settings, check_same_spaces
from lightning_rl.experiment.saved import open_saved
from lightning_rl.nn.continuous import SquashedPolicy
from lightning_rl.nn.policy import Policy

Weights = dict[str, Tensor]

_POLICY = "policy."
# Kept among the weights, but not learned: schedules, and the noise of a DQN variant.
_STARTED_AFRESH = (f"{_POLICY}span", "priorities.", "gate.", "variant.")
# The options of a policy that shape its networks or how they act, and the settings behind each.
_OPTIONS = {
    **{name: (name,) for name in ("tanh_mean", "dueling", "critics", "bins", "one_hot")},
    **{name: (name,) for name in ("learn_scale", "agent_id", "normalize_values", "quantiles")},
    **{name: ("variant", name) for name in ("prior_scale", "members")},
}
# The weights whose first value is a setting, and the settings that give or fix it.
_SET_BY = {
    "log_temperature": ("initial_temperature",),
    f"{_POLICY}head.log_sigma": ("initial_sigma", "sigma"),
}


def initialize(algorithm: Algorithm, config: Config) -> None:
    """Give `algorithm` the weights and normalisers of `config.init_from`, if it names any."""
    if config.init_from is None:
        return
    try:
        checkpoint = open_saved(config.init_from, uri=config.tracking.uri).checkpoint
        algorithm.adopt_decisions(checkpoint, is_new_run=True)
        weights = _matching_weights(algorithm, checkpoint)
    except InputError as error:
        raise SettingError("init_from", f"init_from={config.init_from}: {error}") from None
    warn_of_changes(algorithm, config, checkpoint, is_resumed=False)
    source = checkpoint[SECTION]["config"]["algorithm"]
    for name, weight in algorithm.named_parameters():
        set_by = _SET_BY.get(re.sub(r"groups\.\d+\.", "", name), ())  # a team has one in each group
        given = config.layers.values["algorithm"].keys() & set_by
        is_changed = any(getattr(algorithm.settings, key) != source.get(key) for key in given)
        if is_changed or (set_by and not weight.requires_grad):
            weights.pop(name, None)
    algorithm.load_state_dict(algorithm.state_dict() | weights)
    algorithm.reset_targets()


def _matching_weights(algorithm: Algorithm, checkpoint: dict[str, Any]) -> Weights:
    """All of the policy's, and whatever else fits, such as a temperature."""
    policy, blueprint = algorithm.policy, checkpoint[SECTION]["policy"]
    check_same_spaces(policy, blueprint)
    own, saved = (
        {name: x for name, x in weights.items() if not name.startswith(_STARTED_AFRESH)}
        for weights in (algorithm.state_dict(), checkpoint["state_dict"])
    )
    section = checkpoint[SECTION]["config"]["algorithm"]
    trained_by = section.get("name") or section["class_path"]
    parts = [_networks(weights) for weights in (saved, own)]
    if parts[0].isdisjoint(parts[1]) or ("critics" in parts[0]) != ("critics" in parts[1]):
        raise InputError(
            f"it was trained by {trained_by}, and has the "
            f"networks {', '.join(sorted(parts[0]))}, where {type(algorithm).__name__} needs "
            f"{', '.join(sorted(parts[1]))}"
        )
    needed = [f"network.{key}={old}" for key, old in changed_network_settings(blueprint, policy)]
    options = [blueprint["options"], policy.options]
    keys = [
        x for key in _OPTIONS if len({each.get(key) for each in options}) > 1 for x in _OPTIONS[key]
    ]
    if len({each.get("noisy_sigma") is None for each in options}) > 1:
        keys.append("variant")
    if policy.actions.choices is None:
        if len({each.get("sigma") == "state" for each in options}) > 1:
            keys.append("sigma")
    elif "tanh_mean" in keys and not algorithm.interface.team:
        keys.remove("tanh_mean")
    for key in keys:
        if section.get(key) and not hasattr(algorithm.settings, key):
            raise InputError(
                f"its weights were learned with algorithm.{key}, which "
                f"{type(algorithm).__name__} does not have"
            )
    needed += [
        f"algorithm.{key}={str(section[key]).lower().replace('none', 'null')}"
        for key in dict.fromkeys(keys)
        if key in section and section[key] != getattr(algorithm.settings, key, section[key])
    ]
    if needed:
        raise InputError(f"its weights were learned with {' '.join(needed)}; set the same")
    if isinstance(policy, SquashedPolicy):
        _fit_readout(policy, saved)
    shapes = [
        {name: list(x.shape) for name, x in weights.items() if name.startswith(_POLICY)}
        for weights in (saved, own)
    ]
    for name in shapes[0] | shapes[1]:
        there, here = (each.get(name, "missing") for each in shapes)
        if there != here:
            raise InputError(
                f"the networks differ: {name} is {there} in that of {trained_by}, and {here} here"
            )
    return {
        name: tensor
        for name, tensor in saved.items()
        if name in own and tensor.shape == own[name].shape and not name.endswith("_extra_state")
    }


def _networks(weights: Weights) -> set[str]:
    names = {name.split(".")[1] for name in weights if name.startswith(_POLICY)}
    return names - {"normalizer", "critic_input"}


def _fit_readout(policy: Policy, saved: Weights) -> None:
    """Between SAC and TD3, keep the saved outputs for the mean; only SAC has those for sigma."""
    prefix = f"{_POLICY}actor."
    for name, own in policy.get_submodule("actor").state_dict(prefix=prefix).items():
        half, whole = sorted([len(saved.get(name, own)), len(own)]) if own.ndim else (1, 1)
        if whole == 2 * half and saved[name].shape[1:] == own.shape[1:]:
            saved[name] = torch.cat([saved[name][:half], own[half:]])
