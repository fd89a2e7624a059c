"""Making sure that a resumed run's `best.ckpt` is the best of its own history."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lightning_rl.data.checkpoint import SECTION, read_checkpoint, write_checkpoint
from lightning_rl.data.section import peek_section
from lightning_rl.errors import InputError
from lightning_rl.files import atomic_copy
from lightning_rl.tracking import RunLogger
from lightning_rl.tracking.lineage import BEST, RunIdentity
from lightning_rl.training.run_folder import set_aside

Scores = dict[str, float]


def evaluation_scores(metrics: Mapping[str, float]) -> Scores:
    return {key: value for key, value in metrics.items() if key.startswith("eval/")}


def restore_best(
    folder: Path, run: RunLogger, resumed_from: Path | None, scores: Scores | None
) -> tuple[Scores | None, Path | None]:
    """Put the checkpoint that had `scores` in `folder`.

    Gives the scores that are now to beat, and where `resumed_from` is, as it may be set aside.
    """
    identity, target = RunIdentity.read(run.identity()), folder / BEST
    found = None
    if scores and resumed_from:
        candidates = _candidates(resumed_from, target, run, identity)
        found = next((x for x in candidates if x and _had(x, scores, identity)), None)
    holder = RunIdentity.in_file(target)
    if holder and found:
        there = RunIdentity.in_file(found)
        if there and holder.key == identity.key and holder.position == there.position:
            return scores, resumed_from
    if resumed_from and not (found or holder) and (stored := run.fetch_best(identity.run_id)):
        atomic_copy(stored, target)  # to be set aside, since the next best replaces it in the store
        holder = RunIdentity.in_file(target)
    is_relative = found and holder and holder.root == identity.root
    is_outdone = is_relative and holder and identity.has_reached(holder.position)
    if target.exists() and not is_outdone:
        is_resumed = resumed_from is not None and resumed_from.resolve() == target.resolve()
        kept = set_aside(target)
        resumed_from = kept if is_resumed else resumed_from
        if holder and holder.key == identity.key:
            run.log_file(kept, "checkpoints")
    if found is None:
        return scores if run.is_store_unreachable else None, resumed_from  # the store may have it
    try:
        checkpoint = read_checkpoint(found, lazily=True)
    except InputError:
        return None, resumed_from
    history = RunIdentity.of(checkpoint[SECTION]).history
    checkpoint[SECTION]["run"] = asdict(replace(identity, history=history))
    write_checkpoint(checkpoint, target)
    return scores, resumed_from


def _candidates(
    resumed_from: Path, target: Path, run: RunLogger, identity: RunIdentity
) -> Iterator[Path | None]:
    # The resumed checkpoint comes first: its run may have been killed before copying it.
    yield from (resumed_from, target, resumed_from.with_name(BEST))
    yield run.fetch_best(identity.run_id)
    yield run.fetch_best((identity.parent or {}).get("run_id"))


def _had(path: Path, scores: Scores, identity: RunIdentity) -> bool:
    """Whether this is a checkpoint of the run's past, made at an evaluation with these scores."""
    section: Any = peek_section(path)
    if section is None or section.get("evaluated_at") != section.get("env_steps", 0):
        return False
    own = RunIdentity.of(section)
    texts = {json.dumps(x, sort_keys=True) for x in (scores, evaluation_scores(section["metrics"]))}
    return len(texts) == 1 and own.root == identity.root and identity.has_reached(own.position)
