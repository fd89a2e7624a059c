"""What may change when a run is resumed, and which checkpoint a requeued job goes on from."""

import hashlib
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytorch_lightning.utilities import rank_zero_only

from lightning_rl.config import Config
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.curves import Curves
from lightning_rl.core.lightning_internals import parse_optimizers
from lightning_rl.core.run_state import changed_settings, refuse_changed_settings
from lightning_rl.data.checkpoint import SECTION, Checkpoint, read_checkpoint
from lightning_rl.envs.config import SAME_TASK
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.spaces import space_from_plain
from lightning_rl.errors import InputError
from lightning_rl.experiment.saved import SavedRun
from lightning_rl.nn.policy import Policy
from lightning_rl.schema.flat import flatten, redacted
from lightning_rl.tracking.lineage import LAST, RunIdentity
from lightning_rl.tracking.lookup import NoCheckpointError, checkpoint_of_run
from lightning_rl.tracking.uri import tracking_uri
from lightning_rl.training.best import evaluation_scores
from lightning_rl.training.run_folder import Origin
from lightning_rl.training.slurm import RequeueRecord

logger = logging.getLogger(__name__)

_RUN_FIELDS = {
    "env_steps",
    "train_seconds",
    "evaluated_at",
    "metrics",
    "evaluations",
    "is_pretrained",
    "local",
    "run",
}
_SAME_TASK = re.compile(rf"(env|eval)\.({'|'.join(SAME_TASK)}|every_steps)")


def check_holds_a_run(saved: SavedRun) -> None:
    if "optimizer_states" not in saved.checkpoint:
        raise InputError(f"{saved.path} holds only a policy, and no run to resume")
    missing = _RUN_FIELDS - saved.checkpoint[SECTION].keys()
    if missing:
        raise InputError(f"{saved.path} is damaged: it has no {', '.join(sorted(missing))}")


def origin_of(saved: SavedRun) -> Origin:
    configured = saved.config.get("checkpoint", {}).get("dir")
    return Origin(RunIdentity.of(saved.checkpoint[SECTION]), saved.path, configured)


def after_requeue(
    requeue_record: RequeueRecord, config: Config, saved: SavedRun | None, origin: Origin | None
) -> tuple[SavedRun | None, Origin | None]:
    """Where this job had got to, in place of where its command says to start."""
    mark = requeue_record.read()
    if mark is None:
        return saved, origin
    identity, folder = mark
    path: Path | None = folder / LAST
    last = RunIdentity.in_file(folder / LAST)
    if last is None or last.root != identity.root:  # perhaps it was on the last node's own disk
        path = None
        if identity.run_id:
            with suppress(NoCheckpointError):
                path = checkpoint_of_run(identity.run_id, tracking_uri(config.tracking.uri), [LAST])
    if path is None:
        return saved, Origin(identity, saved.path if saved else None)
    saved = SavedRun(path, read_checkpoint(path, lazily=True))
    return saved, origin_of(saved)


def describe(saved: SavedRun | None) -> str:
    """A checkpoint's step and a hash of its weights, which ranks compare with each other's."""
    if saved is None:
        return "none"
    digest = hashlib.sha256()
    for tensor in saved.checkpoint["state_dict"].values():
        digest.update(tensor.double().numpy().tobytes())
    return f"step {saved.checkpoint[SECTION]['env_steps']} (weights {digest.hexdigest()[:8]})"


def flat_sections(config: Config, stored: dict[str, Any], *names: str) -> list[dict[str, str]]:
    """These sections by dotted key: as a checkpoint `stored` them, as they are, and as given."""
    return [
        flatten({name: redacted(values.get(name, {})) for name in names})
        for values in (stored, config.stored, config.layers.values)
    ]


def task_has_changed(config: Config, saved: SavedRun) -> bool:
    """Whether the scores so far were earned on another env, or by another way of evaluating."""
    before, now, _ = flat_sections(config, saved.config, "env", "eval")
    keys = before.keys() | now.keys()
    if "0" in (before.get("eval.episodes"), now.get("eval.episodes")):  # evaluation is off
        keys -= {"eval.episodes"}
    return any(before.get(key) != now.get(key) for key in keys if not _SAME_TASK.fullmatch(key))


def forget_evaluations(section: dict[str, Any], total_steps: int) -> None:
    for name in evaluation_scores(section["metrics"]):
        del section["metrics"][name]
    section["evaluations"] = []
    section["curves"] = Curves(first_step=section["env_steps"]).state_dict()
    if section["env_steps"] >= total_steps:  # so that the finished run is evaluated once more
        section["evaluated_at"] = 0


def check_can_resume(algorithm: Algorithm, saved: SavedRun) -> None:
    """Refuse, before any work, a config that the saved networks and optimisers do not fit."""
    algorithm.restore_settings(saved.checkpoint)
    shapes = {name: tensor.shape for name, tensor in algorithm.state_dict().items()}
    stored = {name: tensor.shape for name, tensor in saved.checkpoint["state_dict"].items()}
    changed = sorted({name for name, _ in shapes.items() ^ stored.items()})
    if all("normaliz" in name for name in changed):  # then a setting can say why
        refuse_changed_settings(algorithm, saved.checkpoint[SECTION], is_resumed=True)
    if changed:
        raise InputError(
            f"these overrides change the networks in {saved.path} (first at {changed[0]}); "
            "start a new run instead"
        )
    check_same_spaces(algorithm.policy, saved.checkpoint[SECTION]["policy"])
    refuse_changed_settings(algorithm, saved.checkpoint[SECTION], is_resumed=True)
    optimizers, _ = parse_optimizers(algorithm.configure_optimizers())
    algorithm.added_parameters.leave_to_later_optimizers(optimizers, saved.checkpoint)
    states = saved.checkpoint["optimizer_states"]
    keys = [optimizer.defaults.keys() for optimizer in optimizers]
    groups = [state["param_groups"][0].keys() for state in states]
    if len(keys) != len(groups) or any(a - b for a, b in zip(keys, groups, strict=True)):
        raise InputError("the optimisers cannot be changed on resume; start a new run instead")
    sizes = [len(group["params"]) for optimizer in optimizers for group in optimizer.param_groups]
    if sizes != [len(group["params"]) for state in states for group in state["param_groups"]]:
        raise InputError("these overrides change what is learned; start a new run instead")


def check_same_spaces(policy: Policy, stored: dict[str, Any]) -> None:
    """Refuse an env whose numbers the `stored` policy would read as something else."""
    observations, actions = (
        space_from_plain(stored[f"{x}_space"]) for x in ("observation", "action")
    )
    if ObservationCodec(
        observations
    ).layout != policy.observations.layout or not policy.actions.matches(actions):
        raise InputError(
            f"the saved agent maps {observations} to {actions}, but this env has "
            f"{policy.observations.space} and {policy.actions.space}"
        )


@rank_zero_only
def warn_of_initial_values(
    algorithm: Algorithm, config: Config, checkpoint: Checkpoint, is_resumed: bool
) -> None:
    """Warn of each changed setting that is only the first value of what the weights now hold."""
    *_, given = flat_sections(config, {}, "algorithm", "network")
    for setting, _ in changed_settings(algorithm, checkpoint[SECTION], ["initial"]):
        if setting.key in given and (is_resumed or not setting.rules.initializes):
            message = "%s has no effect: the checkpoint holds what was learned from that value"
            logger.warning(message, setting.key)
