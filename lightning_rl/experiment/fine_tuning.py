"""`init_from`: a new run that starts from another's weights."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lightning_rl.config import Config
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.run_state import as_override, changed_settings
from lightning_rl.data.checkpoint import SECTION, Checkpoint
from lightning_rl.errors import InputError, SettingError
from lightning_rl.experiment.resuming import check_same_spaces, warn_of_initial_values
from lightning_rl.experiment.saved import open_saved
from lightning_rl.nn.continuous import SquashedPolicy
from lightning_rl.nn.policy import Policy
from lightning_rl.schema.settings import walk

Weights = dict[str, Tensor]

_POLICY = "policy."
# Kept among the weights, but not learned: schedules, and the noise of a DQN variant.
_STARTED_AFRESH = (f"{_POLICY}span", "_objective.", "gate.", "variant.")
_BY_OBJECTIVE = (f"{_POLICY}critic.", f"{_POLICY}value_normalizer.", "normalization.")


def initialize(algorithm: Algorithm, config: Config) -> None:
    """Give `algorithm` the weights and normalisers of `config.init_from`, if it names any."""
    if config.init_from is None:
        return
    try:
        checkpoint = open_saved(config.init_from, uri=config.tracking.uri).checkpoint
        algorithm.restore_settings(checkpoint, is_new_run=True)
        weights = _matching_weights(algorithm, checkpoint)
    except InputError as error:
        raise SettingError("init_from", f"init_from={config.init_from}: {error}") from None
    warn_of_initial_values(algorithm, config, checkpoint, is_resumed=False)
    for name in _restarted_parameters(algorithm, config, checkpoint):
        weights.pop(name, None)
    algorithm.load_state_dict(algorithm.state_dict() | weights)
    algorithm.reset_targets()


def _restarted_parameters(
    algorithm: Algorithm, config: Config, checkpoint: Checkpoint
) -> Iterator[str]:
    """The parameters that start from a setting again, since it fixes them or was given anew."""
    source, given = checkpoint[SECTION]["config"]["algorithm"], config.layers.values["algorithm"]
    for setting in walk(algorithm.settings, "", algorithm):
        is_changed = setting.key in given and setting.value != source.get(setting.key)
        for name, weight in algorithm.named_parameters():
            is_its_own = setting.rules.initializes and name.endswith(setting.rules.initializes)
            if is_its_own and (is_changed or not weight.requires_grad):
                yield name


def _matching_weights(algorithm: Algorithm, checkpoint: Checkpoint) -> Weights:
    """All of the policy's, and whatever else fits, such as a temperature."""
    policy, stored = algorithm.policy, checkpoint[SECTION]["policy"]
    check_same_spaces(policy, stored)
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
    for key, value in stored["options"].items():
        is_ours_too = policy.options.get(key) or hasattr(algorithm.settings, key)
        if value and section.get(key) and not is_ours_too:
            raise InputError(
                f"its weights were learned with algorithm.{key}, which "
                f"{type(algorithm).__name__} does not have"
            )
    changed = changed_settings(algorithm, checkpoint[SECTION], ["weights"])
    needed = [f"{setting.key}={as_override(old)}" for setting, old in changed]
    if needed:
        raise InputError(f"its weights were learned with {' '.join(needed)}; set the same")
    if isinstance(policy, SquashedPolicy):
        _fit_readout(policy, saved)
    if (section.get("cost_limit") is None) != (
        getattr(algorithm.settings, "cost_limit", None) is None
    ):
        _fit_cost_value(own, saved)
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


def _fit_cost_value(own: Weights, saved: Weights) -> None:
    """Where a cost limit comes or goes, keep the reward's value. That of the cost starts anew."""
    for name in own.keys() & saved.keys():
        new, old = own[name], saved[name]
        # `normalization` holds the units of the values, and has its objectives on the last axis.
        axis = -1 if name.startswith("normalization.") else 0
        if new.ndim and new.ndim == old.ndim and {new.shape[axis], old.shape[axis]} == {1, 2}:
            first, rest = old.narrow(axis, 0, 1), new.narrow(axis, 1, new.shape[axis] - 1)
            if name.startswith(_BY_OBJECTIVE) and first.shape == new.narrow(axis, 0, 1).shape:
                saved[name] = torch.cat([first, rest], axis)


def _fit_readout(policy: Policy, saved: Weights) -> None:
    """Between SAC and TD3, keep the saved outputs for the mean; only SAC has those for sigma."""
    prefix = f"{_POLICY}actor."
    for name, own in policy.get_submodule("actor").state_dict(prefix=prefix).items():
        half, whole = sorted([len(saved.get(name, own)), len(own)]) if own.ndim else (1, 1)
        if whole == 2 * half and saved[name].shape[1:] == own.shape[1:]:
            saved[name] = torch.cat([saved[name][:half], own[half:]])
