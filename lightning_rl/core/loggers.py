"""Giving a Trainer's loggers the run's config and tags."""

import hashlib
import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger, MLFlowLogger
from pytorch_lightning.utilities import rank_zero_only

from lightning_rl.core.hooks import AlgorithmCallback
from lightning_rl.schema.flat import flatten, params_and_tags, redacted


class ConfigLogging(AlgorithmCallback):
    """Logs the config as the run's parameters, with the tags that `compare` reads."""

    @rank_zero_only
    def on_fit_start(self, trainer: pl.Trainer, algorithm: Any) -> None:
        stored = algorithm.run_state.stored_config
        if stored or trainer.enable_autolog_hparams:
            params = flatten(redacted(stored or algorithm.get_config()))
            if trainer.enable_autolog_hparams:  # Lightning logs these next, in its own spelling
                params = {key: x for key, x in params.items() if key not in algorithm.hparams}
            for logger in trainer.loggers:
                _log_params(logger, params)
        if algorithm.interface.is_batched:
            set_tag(trainer.loggers, "decided.env.is_vector", "true")
        unnamed = [env.id for env in algorithm.env_configs if _is_unnamed(env.id)]
        if unnamed:
            set_tag(trainer.loggers, "decided.env.function", _digest(unnamed))


def set_tag(loggers: Iterable[object], key: str, value: str) -> None:
    """Tag the run in each of the loggers that has tags."""
    for logger in loggers:
        if hasattr(logger, "set_tag"):
            logger.set_tag(key, value)
        elif isinstance(logger, MLFlowLogger):
            logger.experiment.set_tag(logger.run_id, key, value)


def _log_params(logger: Logger, values: Mapping[str, str]) -> None:
    if not isinstance(logger, MLFlowLogger):
        logger.log_hyperparams(dict(values))
        return
    # Its own method would cut long values short, and raise for one that a resume has changed.
    from mlflow.entities import Param, RunTag

    data = logger.experiment.get_run(logger.run_id).data
    params, tags = params_and_tags(values, data.params, data.tags)
    logger.experiment.log_batch(
        logger.run_id,
        params=[Param(*item) for item in params.items()],
        tags=[RunTag(*item) for item in tags.items()],
    )


def _is_unnamed(make_env: object) -> bool:
    """Whether it is a lambda or a closure, whose name other envs may share."""
    return inspect.isfunction(make_env) and "<" in make_env.__qualname__


def _digest(functions: list[Any]) -> str:
    """A short hash of the names, constants and outer variables that the functions use."""
    parts = []
    for function in functions:
        code, outer = function.__code__, inspect.getclosurevars(function)
        constants = [x for x in code.co_consts if not inspect.iscode(x)]
        variables = sorted({**outer.globals, **outer.nonlocals}.items())
        values = [(name, x) for name, x in variables if not inspect.ismodule(x)]
        parts.append((code.co_names, constants, function.__defaults__, values))
    text = re.sub(" at 0x[0-9a-fA-F]+", "", repr(parts))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
