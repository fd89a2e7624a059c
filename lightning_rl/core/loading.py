"""Making an algorithm from a checkpoint, and the settings that the checkpoint decides."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_rl import trust
from lightning_rl.core.rewards import RewardSettings
from lightning_rl.data.checkpoint import SECTION, Checkpoint, read_checkpoint, stored_arguments
from lightning_rl.errors import InputError
from lightning_rl.migrations import REWARDS, settings_at_earlier_defaults
from lightning_rl.nn.config import NetworkConfig


def load_algorithm(
    cls: Any,
    path: str | Path,
    strict: bool,
    allow_imports: trust.AllowImports,
    changes: dict[str, Any],
) -> Any:
    """Make an `Algorithm` of class `cls`, as its `load_from_checkpoint` describes."""
    checkpoint = read_checkpoint(path)
    saved = checkpoint.get(cls.CHECKPOINT_HYPER_PARAMS_KEY)  # from `save_hyperparameters`
    recorded = [checkpoint[SECTION]["config"], *([saved] if saved else [])]
    names = [x for x in changes.values() if isinstance(x, str)]
    try:
        with trust.allowing(allow_imports, names), trust.reading(*recorded):
            algorithm = cls.from_arguments(**(saved or stored_arguments(checkpoint)) | changes)
    except InputError as error:
        raise InputError(f"{path} does not make a {cls.__name__}: {error}") from None
    algorithm.run_state.load(checkpoint, is_resumed=False)
    algorithm.on_load_checkpoint(checkpoint)
    algorithm.load_state_dict(checkpoint["state_dict"], strict=strict)
    return algorithm


def restored_network(
    network: NetworkConfig, checkpoint: Checkpoint, encoder_was_auto: bool
) -> NetworkConfig:
    """Return `network`, with the checkpoint's choices where the user left them to `auto`."""
    stored = checkpoint[SECTION]["policy"]["network"]
    for key in ("normalize_observations", "cnn_layer_norm"):
        if getattr(network, key) == "auto":
            network = replace(network, **{key: stored[key]})
    if encoder_was_auto and stored["encoder"] == "auto":
        network = replace(network, encoder="auto")
    return network


def restored_settings(
    settings: Any, given: Collection[str], checkpoint: Checkpoint, is_new_run: bool
) -> Any:
    """Return an algorithm's `settings`, in the reward units of the checkpoint's weights.

    A resumed run also keeps its earlier default for each setting that is not among those `given`.
    """
    saved = checkpoint[SECTION]["settings"].get(REWARDS)  # behaviour cloning has none
    weights = checkpoint["state_dict"]
    if is_new_run and saved is True and "normalization.spread" in weights:
        # To an on-policy algorithm, `true` would mean other units than these weights have.
        saved = {x: float(weights[f"normalization.{x}"]) for x in ("baseline", "spread")}
    if isinstance(settings, RewardSettings) and saved is not None:
        settings = settings.continuing(saved, is_new_run)
    if is_new_run:
        return settings
    kept = settings_at_earlier_defaults(checkpoint[SECTION]["config"])
    names = kept.keys() & vars(settings).keys() - set(given)
    return replace(settings, **{name: kept[name] for name in names})
