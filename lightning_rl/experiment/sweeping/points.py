"""A point is one run of a sweep. It is checked and trained in a worker process."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lightning_rl.config import Config, read_config
from lightning_rl.errors import InputError, SettingError
from lightning_rl.migrations import earlier_configs, earlier_defaults, without_added_keys
from lightning_rl.schema.flat import short_value
from lightning_rl.schema.masking import MASK, mask
from lightning_rl.tracking import TrackingConfig
from lightning_rl.tracking.record import check_is_text

if TYPE_CHECKING:
    from lightning_rl.experiment.sweeping.pruning import Pruner

PrunerFactory = Callable[[], "Pruner"]  # called in the worker, which alone imports torch
Variant = tuple[str, dict[str, str]]  # a config, and a value for each swept key

_NOT_PART_OF_A_POINT = ("tracking", "checkpoint", "threads")
_GPUS = ("cuda", "gpu")
_LONGEST_NAME = 220


@dataclass(frozen=True)
class Point:
    """A checked config, as it stood when the sweep began."""

    key: str  # equal for equal experiments, however they were spelt
    all_keys: list[str]  # `key`, and then those that earlier releases may have given it
    earlier_defaults: dict[str, Any]  # of the keys that it leaves at a default which has changed
    name: str
    source: str
    choices: dict[str, str]  # to show, so without secrets
    stored: dict[str, Any]
    tracking: TrackingConfig
    gpus: int  # how many to assign to it, or to ask SLURM for


@dataclass(frozen=True)
class Cluster:
    """Where the points run, if not on this machine."""

    has_gpus: bool


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a point ended."""

    status: Literal["finished", "pruned", "failed", "stopped"]
    run_id: str | None = None
    eval_return_mean: float | None = None
    eval_cost_excess: float | None = None
    skipped: bool = False  # an earlier sweep did it
    error: str | None = None


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _keys(stored: dict[str, Any], defaults: dict[str, Any]) -> list[str]:
    """Hash a config, and then each form that earlier releases may have given it."""
    config = {key: value for key, value in stored.items() if key not in _NOT_PART_OF_A_POINT}
    return [
        digest(without_added_keys(form)) for form in (config, *earlier_configs(config, defaults))
    ]


def check(
    variants: Sequence[Variant],
    overrides: Sequence[str],
    seeds: Sequence[int],
    cluster: Cluster | None = None,
) -> list[Point]:
    """The points of each config and choice of values, seed by seed; or an `InputError`.

    Each variant's env, networks and trainer are built once, as `fit` would build them. If the
    points run on a `cluster`, this machine's devices and memory are no limit.
    """
    points: dict[str, Point] = {}
    gpus: dict[tuple[str, ...], int] = {}
    for index, seeding in enumerate([[f"seed={seed}"] for seed in seeds] or [[]]):
        for source, choices in variants:
            chosen = [f"{key}={value}" for key, value in choices.items()]
            config = read_config([source], [*overrides, *chosen, *seeding]).resolve()
            shown = [f"{key}={value}" for key, value in mask(choices).items()]
            check_is_text(config.stored)
            if config.trainer.get("num_nodes", 1) != 1:
                raise InputError("a run of a sweep is on one node; leave trainer.num_nodes at 1")
            if index == 0:
                try:
                    gpus[source, *chosen] = _try_to_build(config, cluster)
                except SettingError as error:
                    raise config.with_source(error) from None
                except InputError as error:
                    raise InputError(f"{' '.join([source, *shown])}: {error}") from None
            defaults = earlier_defaults(config.stored, config.layers.values)
            keys = _keys(config.stored, defaults)
            name = _name(source, mask(choices), config.seed)
            point = Point(
                key=keys[0],
                all_keys=keys,
                earlier_defaults=defaults,
                name=name,
                source=source,
                choices=mask(choices),
                stored=config.stored,
                tracking=config.tracking,
                gpus=gpus[source, *chosen],
            )
            points.setdefault(point.key, point)
    return list(points.values())


def _name(source: str, choices: Mapping[str, str], seed: int) -> str:
    """The name of a point's run. If it is too long, it loses its first words."""
    words = [source]
    for key, text in choices.items():
        words.append(f"{key.removeprefix('algorithm.')}={short_value(text.replace(MASK, '***'))}")
    while len(" ".join(words)) > _LONGEST_NAME:
        del words[0]
    return " ".join([*words, f"seed={seed}"]).replace("${", "{")  # it becomes a config value


def _try_to_build(config: Config, cluster: Cluster | None) -> int:
    """Return how many GPUs the run needs. Here that is 0 if it names its own, or takes them all."""
    import torch

    from lightning_rl.core.ranks import Ranks
    from lightning_rl.data.memory import ranks_on_this_machine
    from lightning_rl.envs.adapters.building import takes_device
    from lightning_rl.envs.placement import Placement, placed
    from lightning_rl.experiment.fine_tuning import initialize
    from lightning_rl.experiment.fitting import build_algorithm, on_chosen_accelerator
    from lightning_rl.training.devices import is_worth_a_gpu, requested_devices, training_placement
    from lightning_rl.training.trainer import make_trainer, quiet_lightning

    has_gpu_here = torch.cuda.is_available()
    config = on_chosen_accelerator(config, cluster.has_gpus if cluster else has_gpu_here)
    section, count = config.trainer, requested_devices(config.trainer) or 1
    accelerator = section["accelerator"]
    if cluster and accelerator in _GPUS and not has_gpu_here and takes_device(config.env):
        return count  # a simulator may refuse the CPU, so only its job can try it
    if cluster:
        section = section | {"accelerator": "cpu", "devices": count}
    with quiet_lightning():
        is_built_on_gpu = cluster and accelerator in _GPUS
        with placed(Placement(ranks=count) if is_built_on_gpu else training_placement(section)):
            algorithm = build_algorithm(config)
        initialize(algorithm, config)
        trainer = make_trainer(section, algorithm, False, [], [])
    with ranks_on_this_machine(0 if cluster else trainer.num_devices):
        algorithm.check_resources(Ranks(0, trainer.world_size))
    if cluster is None:
        return count if str(section["devices"]).isdecimal() else 0
    needs_gpus = is_worth_a_gpu(algorithm) if accelerator == "auto" else accelerator in _GPUS
    return count if needs_gpus else 0


def train(
    point: Point,
    tags: Mapping[str, str],
    resume: Path | None,
    make_pruner: PrunerFactory | None,
) -> Outcome:
    """Train the point, under the sweep's `tags`."""
    from lightning_rl.experiment.fitting import Interrupted, fit

    tracking, checkpoint = point.stored["tracking"], point.stored["checkpoint"]
    name = f"{tracking['run_name']} {point.name}" if tracking["run_name"] else point.name
    folder = checkpoint["dir"] and f"{checkpoint['dir']}/{point.key}"
    config = point.stored | {
        "tracking": tracking | {"run_name": name, "tags": tracking["tags"] | dict(tags)},
        "checkpoint": checkpoint | {"dir": folder},
    }
    pruners = [make_pruner()] if make_pruner else []
    status: Literal["finished", "stopped"] = "finished"
    try:
        result = fit(config, resume=resume, callbacks=pruners)
    except Interrupted as stop:
        result, status = stop.result, "finished" if stop.is_finished else "stopped"
    return Outcome(
        status="pruned" if any(pruner.pruned for pruner in pruners) else status,
        run_id=result.run_id,
        eval_return_mean=result.eval_return_mean,
        eval_cost_excess=result.eval_cost_excess,
    )
