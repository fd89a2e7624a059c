"""A Lightning `Trainer` with the settings that reinforcement learning needs."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import ClusterEnvironment, SLURMEnvironment

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.lightning_internals import use_lean_loop
from lightning_rl.errors import SettingError
from lightning_rl.tracking.uri import runs_folder
from lightning_rl.training.cluster import choose_environment
from lightning_rl.training.ddp import RolloutDDP
from lightning_rl.training.devices import (
    checked_trainer,
    is_worth_a_gpu,
    local_devices,
    read_plugins,
)
from lightning_rl.training.loggers import build_loggers, build_profiler
from lightning_rl.training.progress import EnvStepProgress

# Trainer arguments that would be ignored or would break the run, and what to use instead.
_REPLACED = {
    "max_steps": "total_steps",
    "max_epochs": "total_steps",
    "min_steps": "total_steps",
    "min_epochs": "total_steps",
    "limit_train_batches": "total_steps",
    "overfit_batches": "total_steps",
    "val_check_interval": "eval.every_steps",
    "check_val_every_n_epoch": "eval.every_steps",
    "limit_val_batches": "eval.episodes",
    "log_every_n_steps": "tracking.log_every_steps",
    "enable_checkpointing": "the checkpoint section",
    "default_root_dir": "checkpoint.dir",
    "gradient_clip_val": "algorithm.max_grad_norm",
    "accumulate_grad_batches": "algorithm.batch_size",
}
_STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")
_PRECISIONS = ("32", "32-true", "64", "64-true", "bf16", "bf16-mixed", "bf16-true")
_PARAMETERS_WORTH_THREADS = 500_000


def make_trainer(
    arguments: dict[str, Any],
    algorithm: Algorithm,
    logger: Any,
    callbacks: list[pl.Callback],
    plugins: list[Any],
) -> pl.Trainer:
    """`arguments` are the `trainer` section of a config, after `choose_accelerator`."""
    arguments = _checked(arguments)
    callbacks = [*_build(arguments, "callbacks"), *callbacks]
    plugins = [*_build(arguments, "plugins"), *plugins]
    others = build_loggers(arguments.pop("logger", None), getattr(logger, "name", ""))
    arguments["profiler"] = build_profiler(arguments.get("profiler"))
    if arguments.pop("enable_progress_bar", True) is not False:
        callbacks.append(EnvStepProgress())
    if arguments["accelerator"] == "auto":
        is_wanted = torch.cuda.is_available() and is_worth_a_gpu(algorithm)
        arguments["accelerator"] = "cuda" if is_wanted else "cpu"
    given = next((x for x in plugins if isinstance(x, ClusterEnvironment)), None)
    nodes, devices = arguments.get("num_nodes", 1), len(local_devices(arguments))
    cluster = choose_environment(devices, nodes, given)
    strategy, timeout = arguments.pop("strategy", "auto"), arguments.pop("timeout_seconds", None)
    if strategy != "auto" or devices * nodes > 1:
        # Unless it looks for unused parameters, DDP rearranges its buckets after one step. Beyond
        # two ranks that changes the order of sums, so a resumed run would round differently.
        keeps_buckets = devices * nodes > 2 and not strategy.endswith("false")
        is_asked = algorithm.has_partial_losses or strategy.endswith("true")
        strategy = RolloutDDP(is_asked or keeps_buckets, timeout)
    defaults: dict[str, Any] = {"enable_model_summary": False, "num_sanity_val_steps": 0}
    defaults["enable_autolog_hparams"] = False  # the config has them, under their own keys
    if SLURMEnvironment.detect():  # Lightning would resume any `hpc_ckpt_*` that it finds there
        defaults["default_root_dir"] = runs_folder()
    trainer = checked_trainer(
        **defaults | arguments,
        strategy=strategy,
        logger=[logger, *others] if logger else False,
        callbacks=callbacks,
        plugins=[cluster, *(x for x in plugins if x is not given)],
        max_epochs=-1,
        enable_progress_bar=False,
    )
    use_lean_loop(trainer)
    return trainer


def _checked(arguments: dict[str, Any]) -> dict[str, Any]:
    for name in arguments.keys() & _REPLACED.keys():
        raise SettingError(f"trainer.{name}", f"trainer.{name} is not used; set {_REPLACED[name]}")
    if isinstance(arguments.get("strategy"), dict):
        advice = "give its name, such as ddp, and its timeout as trainer.timeout_seconds"
        raise SettingError("trainer.strategy", f"trainer.strategy takes no class_path; {advice}")
    for name, choices in (("strategy", _STRATEGIES), ("precision", _PRECISIONS)):
        if str(arguments.get(name, choices[0])) not in choices:
            raise SettingError(
                f"trainer.{name}",
                f"trainer.{name}={arguments[name]} is not supported; use {', '.join(choices)}",
            )
    return dict(arguments)


def _build(arguments: dict[str, Any], name: str) -> list[Any]:
    plugins = read_plugins(arguments, name)
    arguments.pop(name, None)
    return [plugin.build() for plugin in plugins]


@contextlib.contextmanager
def torch_threads(threads: int | None, algorithm: Algorithm, local_ranks: int) -> Iterator[None]:
    """Use `threads`; by default one for a small network, which more threads only slow down."""
    before = torch.get_num_threads()
    if threads is None:
        is_large = sum(p.numel() for p in algorithm.policy.parameters()) > _PARAMETERS_WORTH_THREADS
        threads = max(before // local_ranks, 1) if is_large else 1
    torch.set_num_threads(threads)
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))  # or DDP's launcher sets its own count
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners and its advice, which is meant for supervised learning."""
    logging.getLogger("pytorch_lightning.profilers").setLevel(logging.INFO)  # for their reports
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric|torchmetrics")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
