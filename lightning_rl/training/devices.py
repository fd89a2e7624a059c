"""Choosing the device to train or play on, before any env is built."""

from collections.abc import Collection, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import ClusterEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.envs.adapters.building import takes_device
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.placement import CPU, Placement
from lightning_rl.errors import SettingError
from lightning_rl.plugins import Plugin
from lightning_rl.schema.convert import convert
from lightning_rl.training.cluster import (
    SelfLaunchedEnvironment,
    choose_environment,
    restored_environment,
)

Section = dict[str, Any]  # the `trainer` section of a config

_PARAMETERS_WORTH_A_GPU, _ENVS_WORTH_A_GPU = 50_000, 256


def choose_accelerator(
    section: Section, envs: Sequence[EnvConfig], has_gpu: bool, resumed_on: str | None = None
) -> str:
    """Decide what `accelerator: auto` means. It is never Apple's MPS, which has no doubles.

    Args:
        section: The `trainer` section.
        envs: The training env, and then any others that the run builds.
        has_gpu: Whether the machine that will train has one.
        resumed_on: The type of device that a resumed run was on.

    Returns:
        The accelerator. It stays `auto` only if no env is given a device and the config has no
        reason for a GPU, so that `is_worth_a_gpu` decides.
    """
    if section["accelerator"] != "auto":
        return section["accelerator"]
    if not has_gpu:
        return "cpu"
    if section["devices"] != 1 or resumed_on == "cuda" or envs[0].num_envs >= _ENVS_WORTH_A_GPU:
        return "cuda"
    return (resumed_on or "cuda") if any(map(takes_device, envs)) else "auto"


def is_worth_a_gpu(algorithm: Algorithm) -> bool:
    """A small network's step takes less time than a trip to the device, unless the env is there."""
    size = sum(p.numel() for p in algorithm.policy.parameters())
    return size >= _PARAMETERS_WORTH_A_GPU or algorithm.interface.is_on_gpu


def training_placement(section: Section) -> Placement:
    """This rank's device, for a section that has been through `choose_accelerator`."""
    nodes = _nodes(section)
    if section["accelerator"] == "auto":
        return Placement(ranks=nodes)
    devices = local_devices(section)
    rank = 0
    if len(set(devices)) > 1:
        plugins = (plugin.build() for plugin in read_plugins(section, "plugins"))
        given = next((x for x in plugins if isinstance(x, ClusterEnvironment)), None)
        with restored_environment():
            rank = choose_environment(len(devices), nodes, given).local_rank()
    return Placement(devices[rank], len(devices) * nodes)


def playing_placement(
    section: Section, given: Collection[str], env: EnvConfig, policy_device: torch.device
) -> Placement:
    """Where a saved agent plays: on the kind of device that it was trained on, if there is one.

    Args:
        section: The stored `trainer` section, with any overrides.
        given: The keys that were overridden. These are obeyed, or refused.
        env: What it will play.
        policy_device: Where the policy is now. It leaves a GPU only for an override.
    """
    accelerator = section["accelerator"]
    if accelerator == "auto" or "accelerator" not in given:
        may_use_gpu = accelerator != "cpu" and torch.cuda.is_available()
        is_wanted = accelerator != "auto" or "devices" in given
        accelerator = "cuda" if may_use_gpu and (is_wanted or takes_device(env)) else "cpu"
    device = policy_device
    if given or device == CPU:
        devices = section["devices"] if "devices" in given else 1
        device = local_devices({"accelerator": accelerator, "devices": devices})[0]
    # In training, each GPU held only its share of `env.num_envs`.
    each = requested_devices(section) or max(torch.cuda.device_count(), 1)
    return Placement(device, each * _nodes(section), keeps_open=True)


def _nodes(section: Section) -> int:
    return convert(int, section.get("num_nodes", 1), "trainer.num_nodes")


def requested_devices(section: Section) -> int | None:
    """How many devices the section asks for on each node, or None if that is all of them."""
    devices = section["devices"]
    if isinstance(devices, str) and "," in devices:
        devices = [index for index in devices.split(",") if index.strip()]
    if isinstance(devices, list):
        return len(devices)
    return int(devices) if str(devices).isdecimal() else None


def local_devices(section: Section) -> list[torch.device]:
    """The device of each rank on this node, as Lightning reads `auto`, `-1`, `[2]` and the like."""
    accelerator, devices = section["accelerator"], section["devices"]
    if accelerator == "cpu" and type(devices) is int and devices > 0:
        return [CPU] * devices
    chosen = {"accelerator": accelerator, "devices": devices}
    trainer = checked_trainer(**chosen, barebones=True, plugins=[SelfLaunchedEnvironment()])
    return getattr(trainer.strategy, "parallel_devices", [trainer.strategy.root_device])


def read_plugins(section: Section, name: str) -> list[Plugin]:
    """The `plugins` or `callbacks` of the section, ready to be built."""
    return convert(list[Plugin], section.get(name) or [], f"trainer.{name}")


def checked_trainer(**arguments: Any) -> pl.Trainer:
    """A Trainer, or a `SettingError` with Lightning's objection."""
    try:
        return pl.Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise SettingError("trainer", f"trainer: {error}") from None
