"""An algorithm, or its optimisers, out of what a checkpoint holds."""

from typing import Any

from omegaconf import OmegaConf
from torch.optim import Optimizer

from lightning_rl.data.checkpoint import SECTION

_ARGUMENTS = ("env", "total_steps", "seed", "network", "eval", "fast_path")


def constructor_arguments(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The keywords that build the saved algorithm again."""
    stored = checkpoint[SECTION]["config"]
    wanted = {key: stored[key] for key in (*_ARGUMENTS, "algorithm") if key in stored}
    arguments: Any = OmegaConf.to_object(OmegaConf.create(wanted))  # for `${oc.env:...}`
    settings = arguments.pop("algorithm")
    return arguments | {key: x for key, x in settings.items() if key not in ("name", "class_path")}


def make_room_for_added(saved: dict[str, Any], optimizer: Optimizer, added: list[Any]) -> None:
    """Extend the state of an optimiser from the first release, which left `added` weights out."""
    group, weights = saved["param_groups"][0], optimizer.param_groups[0]["params"]
    missing = weights[len(group["params"]) :]
    if {id(weight) for weight in missing} <= {id(weight) for weight in added}:
        first = sum(len(each["params"]) for each in saved["param_groups"])
        group["params"] = [*group["params"], *range(first, first + len(missing))]
