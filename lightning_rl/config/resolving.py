"""The whole config, checked. The modules that define its sections are imported only when needed."""

from __future__ import annotations

import dataclasses
import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, get_args

from lightning_rl.config.interpolation import Interpolation
from lightning_rl.config.merging import SECTIONS, Layers, transform
from lightning_rl.data.datasets.config import DatasetConfig
from lightning_rl.errors import InputError, SettingError
from lightning_rl.plugins import import_object
from lightning_rl.schema import NonNegativeInt, PositiveInt, Range, parse, to_plain
from lightning_rl.schema.convert import (
    UnknownKeyError,
    convert,
    field_types,
    field_values,
    known_keys,
    unknown_key,
)
from lightning_rl.schema.masking import shown

if TYPE_CHECKING:
    from lightning_rl.core.evaluation import EvalConfig
    from lightning_rl.envs.config import EnvConfig
    from lightning_rl.nn.config import NetworkConfig
    from lightning_rl.tracking import TrackingConfig
    from lightning_rl.training.checkpointing import CheckpointConfig

_TRAINER_DEFAULTS = {"accelerator": "auto", "devices": 1}
# Keys of LightningCLI's configs that none of ours stands for.
_LIGHTNING_CLI = {
    "ckpt_path": "give the checkpoint to --resume, or as init_from to start a new run from it",
    "fit": "put its keys at the top level",
}


@dataclass(frozen=True, kw_only=True)
class _TopLevel:
    seed: NonNegativeInt = 0
    """Every random stream of the run derives from it."""
    total_steps: PositiveInt = 100_000
    """Environment steps to train for, or updates with `bc` and `iql`."""
    threads: PositiveInt | None = None
    """Torch's CPU threads in each process. `null` is 1 up to 500,000 parameters, and above that
    torch's default split over the machine's processes."""
    fast_path: bool = True
    """Use the [fast path](fast-path.md)."""
    init_from: str | None = None
    """A checkpoint or run id to [fine-tune](fine-tuning.md) from."""
    dataset: DatasetConfig | None = None
    """[Recorded episodes](offline.md) to learn from, or to fill a replay buffer with. `dataset:
    swings` is short for its `path`."""


@dataclass(frozen=True, kw_only=True)
class Config(_TopLevel):
    """One experiment.

    Attributes:
        stored: The same in plain values, with `${oc.env:...}` unexpanded. It holds any secret that
            was typed, so it goes through `mask` before it is recorded.
    """

    algorithm_class: Any
    algorithm: Any
    network: NetworkConfig
    env: EnvConfig
    eval: EvalConfig
    checkpoint: CheckpointConfig
    tracking: TrackingConfig
    trainer: dict[str, Any]
    stored: dict[str, Any] = field(repr=False)
    layers: Layers = field(default_factory=Layers, repr=False, compare=False)

    def with_source(self, error: SettingError) -> InputError:
        """`error`, beginning with the file or override that set its key."""
        return _blame(self.layers, error)


def resolve(layers: Layers) -> Config:
    try:
        return _resolve(layers)
    except SettingError as error:
        raise _blame(layers, error) from None


def _resolve(layers: Layers) -> Config:
    from lightning_rl.core.evaluation import EvalConfig
    from lightning_rl.envs.config import EnvConfig
    from lightning_rl.nn.config import NetworkConfig
    from lightning_rl.nn.spiking.config import spiking_defaults
    from lightning_rl.tracking import TrackingConfig
    from lightning_rl.training.checkpointing import CheckpointConfig

    classes: dict[str, Any] = {
        "network": NetworkConfig,
        "env": EnvConfig,
        "eval": EvalConfig,
        "checkpoint": CheckpointConfig,
        "tracking": TrackingConfig,
    }
    for key in layers.values:
        if key in _LIGHTNING_CLI:
            raise UnknownKeyError(key, f"unknown key '{key}'; {_LIGHTNING_CLI[key]}")
        if key not in (*field_types(_TopLevel), *SECTIONS):
            raise unknown_key(key, _all_keys(classes, layers))
    choice, algorithm_class = _choose_algorithm(layers)
    classes = {"algorithm": algorithm_class.Settings} | classes

    complete = Layers({"trainer": _TRAINER_DEFAULTS}, getattr(algorithm_class, "defaults", {}))
    supports_recurrent = getattr(algorithm_class, "supports_recurrent", True)
    spiking = spiking_defaults(layers.values.get("network", {}), supports_recurrent)
    if spiking:
        complete.add("", {"network": {"spiking": spiking}})
    complete.add("", layers.values)
    defaults = field_values(_TopLevel()) | {key: _defaults(cls) for key, cls in classes.items()}
    interpolation = Interpolation(complete.values, defaults)
    values = transform(interpolation.result)
    for key in ("name", "class_path"):
        values["algorithm"].pop(key, None)
    if hasattr(algorithm_class, "complete_env"):
        values["env"] = algorithm_class.complete_env(values.get("env"), values.get("dataset"))

    try:
        sections = {key: parse(cls, values.pop(key, None), key) for key, cls in classes.items()}
        sections["trainer"] = _trainer_arguments(values.pop("trainer"))
    except UnknownKeyError as error:
        raise _explain(error, layers, classes, *choice.values()) from None
    settings = field_values(parse(_TopLevel, values)) | sections
    plain = to_plain(settings)
    plain["algorithm"] = to_plain(choice) | plain["algorithm"]
    stored = interpolation.storable(plain, interpolation.result)
    experiment = shown(settings["tracking"].experiment, stored["tracking"]["experiment"])
    settings["tracking"] = dataclasses.replace(settings["tracking"], experiment=experiment)
    return Config(**settings, algorithm_class=algorithm_class, stored=stored, layers=layers)


def _choose_algorithm(layers: Layers) -> tuple[dict[str, str], Any]:
    """The one key of `algorithm` that names its class, and the class."""
    from lightning_rl.algorithms.registry import find_algorithm

    section = layers.values.get("algorithm", {})
    given = [key for key in ("name", "class_path") if section.get(key) is not None]
    if not given:
        files = ", ".join(s for s in layers.sources if s and not s.startswith("override "))
        problem = "algorithm.name is required, as in algorithm: {name: ppo}"
        raise InputError(f"{files}: {problem}" if files else problem)
    if len(given) > 1:
        raise SettingError("algorithm", "give algorithm.name or algorithm.class_path, not both")
    key = f"algorithm.{given[0]}"
    chosen = Interpolation({"algorithm": {given[0]: section[given[0]]}}, layers.values).result
    name = convert(str, chosen["algorithm"][given[0]], key)
    try:
        if given == ["name"]:
            return {"name": name.lower()}, find_algorithm(name.lower())
        found = import_object(name)
    except InputError as error:
        raise SettingError(key, str(error)) from None
    if not (inspect.isclass(found) and dataclasses.is_dataclass(getattr(found, "Settings", None))):
        raise SettingError(key, f"{key} '{name}' is not a subclass of lightning_rl's Algorithm")
    return {"class_path": name}, found


def _trainer_types() -> dict[str, Any]:
    """Each key of `trainer`, with its type where that is a plain number or a switch."""
    from pytorch_lightning import Trainer

    types: dict[str, Any] = {"timeout_seconds": Annotated[float, Range(1, 10**6)] | None}
    for name, parameter in inspect.signature(Trainer).parameters.items():
        members = set(get_args(parameter.annotation) or [parameter.annotation])
        types[name] = parameter.annotation if members <= {bool, int, float, NoneType} else Any
    return types


def _trainer_arguments(values: Any) -> dict[str, Any]:
    types = _trainer_types()
    if not isinstance(values, dict):
        raise SettingError("trainer", "trainer must be a mapping of Trainer arguments")
    for name in values:
        if name not in types:
            raise UnknownKeyError(f"trainer.{name}", f"unknown key 'trainer.{name}'")
    return {str(key): convert(types[key], value, f"trainer.{key}") for key, value in values.items()}


def _defaults(cls: Any) -> dict[str, Any]:
    fields = dataclasses.fields(cls)
    return {f.name: to_plain(f.default) for f in fields if f.default is not dataclasses.MISSING}


def _all_keys(classes: dict[str, Any], layers: Layers) -> list[str]:
    """Every key that could have been meant."""
    if "algorithm" not in classes:
        with suppress(InputError):  # the misspelt key may be 'algorithm' itself
            classes = {"algorithm": _choose_algorithm(layers)[1].Settings} | classes
    return [
        *field_types(_TopLevel),
        *SECTIONS,
        "extends",
        "dataset.path",
        "algorithm.name",
        "algorithm.class_path",
        *(key for section, cls in classes.items() for key in known_keys(cls, section)),
        *(f"trainer.{name}" for name in _trainer_types()),
    ]


def _explain(
    error: UnknownKeyError, layers: Layers, classes: dict[str, Any], algorithm: str
) -> SettingError:
    """An unknown key of a section, seen beside the other sections and the earlier sources."""
    section, _, name = error.key.partition(".")
    previous = section == "algorithm" and layers.inherited_from_algorithm(name)
    if previous:
        return SettingError(
            error.key,
            f"{error.key} is inherited from a config for {previous}, and {algorithm} has no such "
            f"key; start from a config for {algorithm} instead",
        )
    return error if "." in name else unknown_key(error.key, _all_keys(classes, layers))


def _blame(layers: Layers, error: SettingError) -> InputError:
    source = layers.source_of(error.key)
    return InputError(f"{source}: {error}" if source else str(error))
