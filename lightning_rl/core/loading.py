"""An algorithm, or its optimisers, out of what a checkpoint holds."""

import itertools
from typing import Any

from omegaconf import OmegaConf
from torch import Tensor

from lightning_rl.data.checkpoint import SECTION

_ARGUMENTS = ("env", "total_steps", "seed", "network", "eval", "fast_path", "dataset")


def constructor_arguments(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The keywords that build the saved algorithm again."""
    stored = checkpoint[SECTION]["config"]
    wanted = {key: stored[key] for key in (*_ARGUMENTS, "algorithm") if key in stored}
    arguments: Any = OmegaConf.to_object(OmegaConf.create(wanted))  # for `${oc.env:...}`
    settings = arguments.pop("algorithm")
    if not arguments.get("dataset"):  # which a subclass's own constructor may not take
        arguments.pop("dataset", None)
    return arguments | {key: x for key, x in settings.items() if key not in ("name", "class_path")}


def match_added_weights(saved: dict[str, Any], offered: list[Tensor], kept: list[Tensor]) -> None:
    """Fit an optimiser's state from the first release to the added weights that it has `kept`.

    Then, it had either none of the weights of added modules, or all that were `offered`.
    """
    group = saved["param_groups"][0]
    numbers = group["params"]
    if len(numbers) == len(offered):
        is_kept = set(kept).__contains__
        group["params"] = list(itertools.compress(numbers, map(is_kept, offered)))
        for number in set(numbers) - set(group["params"]):
            saved["state"].pop(number, None)
    else:
        first = sum(len(each["params"]) for each in saved["param_groups"])
        group["params"] = [*numbers, *range(first, first + len(kept) - len(numbers))]
