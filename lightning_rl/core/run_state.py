"""Our section of a checkpoint: writing it, checking it against the settings, and loading it."""

import json
from collections.abc import Collection, Iterator
from functools import reduce
from typing import Any, Protocol

import pytorch_lightning as pl
from torch import nn

from lightning_rl import migrations, trust
from lightning_rl.core.curves import Curves
from lightning_rl.core.hooks import AlgorithmCallback
from lightning_rl.core.lightning_internals import count_optimizer_steps, has_spawned_ranks_to_end
from lightning_rl.core.local_state import LocalState
from lightning_rl.core.metrics import MetricWindow, check_finite
from lightning_rl.core.steps import StepCounter
from lightning_rl.data.checkpoint import SECTION, Checkpoint, recorded_configs, upgrade
from lightning_rl.envs.config import EnvConfig
from lightning_rl.errors import SettingError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.policy import Policy
from lightning_rl.schema import to_plain
from lightning_rl.schema.convert import choices, field_types
from lightning_rl.schema.masking import escape, mask, mask_resolved, unmask
from lightning_rl.schema.settings import Resume, Setting, walk

_ABSENT = object()


class Saved(Protocol):
    """What a checkpoint needs from an `Algorithm`."""

    settings: Any
    env: EnvConfig
    network: NetworkConfig
    steps: StepCounter
    metrics: MetricWindow
    latest: dict[str, float]
    evaluations: list[dict[str, float]]
    local: LocalState
    is_pretrained: bool

    @property
    def policy(self) -> Policy: ...
    def named_parameters(self) -> Iterator[tuple[str, nn.Parameter]]: ...
    def get_config(self) -> dict[str, Any]: ...
    def restore_settings(self, checkpoint: Checkpoint, is_new_run: bool = False) -> None: ...
    def save_state(self, checkpoint: Checkpoint) -> None: ...
    def load_state(self, checkpoint: Checkpoint) -> None: ...


class RunState(AlgorithmCallback):
    """Saves what Lightning does not know about a run, and brings it back.

    Lightning calls only the module's hooks for a weights-only checkpoint and before it loads the
    weights, and a subclass may override those. So both the module and this callback call `save`
    and `load`, and the second call does nothing.

    Attributes:
        curves: The run's main metrics so far.
        resumed: The checkpoint that is being resumed, until training has started.
        stored_config: The config that `fit` was given, to record in place of the algorithm's.
    """

    def __init__(self, algorithm: Saved) -> None:
        self.curves = Curves()
        self.resumed: Checkpoint | None = None
        self.stored_config: dict[str, Any] | None = None
        self._algorithm = algorithm

    def save(self, checkpoint: Checkpoint) -> None:
        """Add our section to `checkpoint`. Every rank must call this."""
        if "format_version" in checkpoint.get(SECTION, ()):
            return
        algorithm, steps = self._algorithm, self._algorithm.steps
        check_finite(algorithm.metrics, steps.env_steps, algorithm.named_parameters())
        checkpoint.pop("loops", None)  # a resumed run counts its remaining batches from zero
        if "hyper_parameters" in checkpoint:
            checkpoint["hyper_parameters"] = mask(checkpoint["hyper_parameters"])
            trust.remember(checkpoint["hyper_parameters"])
        config = self.stored_config or escape(algorithm.get_config())
        checkpoint[SECTION] = {
            "format_version": migrations.FORMAT_VERSION,
            **recorded_configs(algorithm.policy, config),
            "settings": _restricted_values(algorithm, config),
            "env_steps": steps.env_steps,
            "train_seconds": steps.train_seconds,
            "evaluated_at": steps.evaluated_at,
            "metrics": dict(algorithm.latest),
            "is_pretrained": algorithm.is_pretrained,
            "evaluations": list(algorithm.evaluations),
            "curves": self.curves.state_dict(),
            "local": algorithm.local.gather() if hasattr(algorithm, "local") else None,
            "run": {"history": {"": steps.env_steps}},  # `fit` adds the run's identity
        }
        algorithm.save_state(checkpoint)

    def load(self, checkpoint: Checkpoint, is_resumed: bool) -> None:
        """Take the run's position from `checkpoint`, and prepare for its weights."""
        if checkpoint is self.resumed:
            return
        upgrade(checkpoint, "the checkpoint")
        algorithm, section = self._algorithm, checkpoint[SECTION]
        algorithm.restore_settings(checkpoint)
        refuse_changed_settings(algorithm, section, is_resumed)
        algorithm.steps.move_to(
            *(section[x] for x in ("env_steps", "train_seconds", "evaluated_at"))
        )
        algorithm.latest.clear()
        algorithm.latest.update(section["metrics"])
        algorithm.evaluations[:] = section["evaluations"]
        self.curves = Curves.from_state_dict(section["curves"])
        algorithm.is_pretrained = section["is_pretrained"]
        self.resumed = checkpoint if is_resumed else None
        algorithm.load_state(checkpoint)

    def detach(self, trainer: pl.Trainer) -> None:
        """Stay, since `trainer.save_checkpoint` may be called after `fit`."""
        self.resumed = None

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        """Each `fit` is a new run from the current weights, unless a checkpoint is loaded next."""
        if stage == "fit" and module is self._algorithm and self._algorithm.steps.env_steps:
            self._algorithm.is_pretrained = True
            self._algorithm.steps.move_to(0, 0.0, 0)
            self._algorithm.latest.clear()
            self._algorithm.evaluations.clear()
            self.curves = Curves()

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.resumed:
            count_optimizer_steps(trainer, self.resumed["global_step"] - trainer.global_step)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, module: object, checkpoint: Checkpoint
    ) -> None:
        if module is self._algorithm:
            self.save(checkpoint)

    def on_load_checkpoint(
        self, trainer: pl.Trainer, module: object, checkpoint: Checkpoint
    ) -> None:
        if module is self._algorithm:
            self.load(checkpoint, is_resumed=trainer.state.fn == "fit")


def return_progress_from_spawned_ranks(algorithm: nn.Module) -> None:
    """After `ddp_spawn`, Lightning gives the parent only a `state_dict`. Use its metadata."""
    algorithm.register_state_dict_post_hook(_add_progress)
    algorithm.register_load_state_dict_pre_hook(_take_progress)


def _add_progress(algorithm: Any, weights: object, prefix: str, metadata: dict[str, Any]) -> None:
    if has_spawned_ranks_to_end(algorithm):
        steps = algorithm.steps
        position = steps.env_steps, steps.train_seconds, steps.evaluated_at
        scores = algorithm.latest, algorithm.evaluations, algorithm.policy.acts_greedily
        metadata[SECTION] = position, algorithm.run_state.curves.state_dict(), *scores


def _take_progress(
    algorithm: Any, weights: object, prefix: str, metadata: dict[str, Any], *_: object
) -> None:
    if SECTION in metadata:
        position, curves, latest, evaluations, algorithm.policy.acts_greedily = metadata[SECTION]
        algorithm.run_state.curves = Curves.from_state_dict(curves)
        algorithm.steps.move_to(*position)
        algorithm.latest.update(latest)
        algorithm.evaluations[:] = evaluations


def changed_settings(
    algorithm: Saved, section: dict[str, Any], kinds: Collection[Resume]
) -> Iterator[tuple[Setting, Any]]:
    """The settings of these `kinds` that differ from a checkpoint's, each with its old value.

    A setting that the run does not use, or that the checkpoint's algorithm lacks, is left out.
    """
    config = section["config"] | {"network": section["policy"]["network"]}
    for setting in _restricted(algorithm, "algorithm", "network", "env"):
        if setting.rules.resume not in kinds or setting.why_unused(algorithm):
            continue
        if setting.rules.resume_when and not setting.rules.resume_when.holds(algorithm):
            continue
        stored = reduce(_child, setting.key.split("."), config)
        old, new = section["settings"].get(setting.key, stored), to_plain(setting.value)
        if old is _ABSENT or (isinstance(old, str) and "${" in old):
            continue
        compare_by = setting.rules.compare_by or (lambda value: value)
        if compare_by(unmask(old, new)) != compare_by(new):
            yield setting, old


def refuse_changed_settings(algorithm: Saved, section: dict[str, Any], is_resumed: bool) -> None:
    """Raise if a setting has changed that a resumed run, or at least the weights, depend on."""
    kinds: list[Resume] = ["weights", "fixed"] if is_resumed else ["weights"]
    for setting, old in changed_settings(algorithm, section, kinds):
        raise SettingError(
            setting.key,
            f"{setting.key} cannot change{' on resume' * is_resumed}, as the checkpoint was "
            f"trained with {as_override(old)}; start a new run instead",
        )


def as_override(value: object) -> str:
    """A plain value as it would be written after `key=`."""
    return value if isinstance(value, str) else json.dumps(value)


def _restricted(algorithm: Saved, *keys: str) -> Iterator[Setting]:
    sections = {"algorithm": algorithm.settings, "network": algorithm.network, "env": algorithm.env}
    settings = (setting for key in keys for setting in walk(sections[key], key, algorithm))
    return (setting for setting in settings if setting.rules.resume != "allowed")


def _restricted_values(algorithm: Saved, config: object) -> dict[str, Any]:
    """Their values in this run, where the stored config may say `auto` or `${oc.env:...}`.

    One with a `compare_by` is left to the config. A number or a listed choice is no secret.
    """
    values = {}
    for setting in _restricted(algorithm, "algorithm", "env"):
        if setting.rules.compare_by is None:
            value, stored = to_plain(setting.value), reduce(_child, setting.key.split("."), config)
            section, *inner, name = setting.key.split(".")
            owner: Any = reduce(
                getattr, inner, algorithm.env if section == "env" else algorithm.settings
            )
            is_choice = value in choices(field_types(owner.__class__).get(name))
            is_plain = is_choice or isinstance(value, bool | int | float | None)
            values[setting.key] = value if is_plain else mask_resolved(value, stored)
    return mask(values)


def _child(values: object, key: str) -> object:
    return values.get(key, _ABSENT) if isinstance(values, dict) else _ABSENT
