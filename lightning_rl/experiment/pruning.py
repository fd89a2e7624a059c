"""`prune`: a smaller spiking agent that does what the trained one did."""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from lightning_rl import trust
from lightning_rl.config import Config
from lightning_rl.core.evaluation import Evaluator
from lightning_rl.data.checkpoint import PLUGIN_KEYS, policy_checkpoint, write_checkpoint
from lightning_rl.data.collector import Transition
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError
from lightning_rl.experiment.evaluating import check_episodes, evaluator_for, fresh_seed, playing
from lightning_rl.experiment.saved import SavedRun, open_to_shrink
from lightning_rl.files import user_path
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.spiking.actor import SpikingActor
from lightning_rl.nn.spiking.pruning import (
    Activity,
    check_can_prune,
    constant_neurons,
    removal_order,
    without,
)
from lightning_rl.schema import to_plain


@dataclass(frozen=True)
class PruneResult:
    """The fields of `prune --json`. The returns are from episodes that pruning never saw.

    Attributes:
        checkpoint: The path of the pruned agent.
        neurons_before: The size of each hidden layer before pruning.
        neurons_after: The same afterwards.
        return_before: The mean return of the whole agent.
        return_after: That of the pruned one.
    """

    checkpoint: str
    neurons_before: list[int]
    neurons_after: list[int]
    return_before: float
    return_after: float


def prune(
    checkpoint: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    episodes: int = 100,
    max_loss: float | None = None,
    allow_imports: trust.AllowImports = False,
) -> PruneResult:
    """Remove the neurons of a spiking agent that never or always fire.

    Args:
        checkpoint: A checkpoint or an MLflow run id.
        out: The `.ckpt` file to write. It holds the policy, and no run to resume.
        overrides: `key=value` texts that change the stored `env`, `eval` or `seed`.
        episodes: How many to record the firing on, and how many others to score both agents on.
        max_loss: If given, near-silent and redundant neurons go too, as long as the mean return on
            the recorded episodes falls by no more than this.
        allow_imports: The modules, files or folders that a checkpoint from elsewhere may import
            code from, or True for any.
    """
    out = user_path(out)
    check_episodes(episodes)
    if max_loss is not None and not 0 <= max_loss < math.inf:
        raise InputError(f"the loss of return to allow must be zero or more, not {max_loss}")
    saved = open_to_shrink(checkpoint, out, overrides)
    with playing(saved, overrides, allow_imports) as (policy, config):
        return _prune(saved, policy.cpu(), config, out, episodes, max_loss)


def _prune(
    saved: SavedRun,
    policy: Policy,
    config: Config,
    out: Path,
    episodes: int,
    max_loss: float | None,
) -> PruneResult:
    actor = SpikingActor.of(policy, "pruning")
    check_can_prune(actor)
    evaluator, seed = evaluator_for(policy, config), derive_seed(config.seed, "pruning")

    def score(candidate: Policy, seed: int) -> float:
        return statistics.fmean(x.total for x in evaluator.play(candidate, seed, range(episodes)))

    activities, recorded_return = record(actor, evaluator, seed, episodes)
    removed = constant_neurons(activities)
    if max_loss is not None:
        order = removal_order(actor, activities)

        def loses_too_much(count: int) -> bool:
            candidate = without(actor, activities, removed + order[:count])
            return score(candidate, seed) < recorded_return - max_loss

        # Return need not fall steadily, but bisection ends on a count that it saw pass, or on none.
        count = bisect.bisect_left(range(1, len(order) + 1), True, key=loses_too_much)
        removed += order[:count]
    pruned = without(actor, activities, removed)
    before, after = (score(x, fresh_seed(config)) for x in (policy, pruned))
    plugin = {key: x for key, x in saved.config.get("network", {}).items() if key in PLUGIN_KEYS}
    stored = saved.config | {"network": to_plain(pruned.network) | plugin}
    write_checkpoint(policy_checkpoint(pruned, stored), out)
    return PruneResult(str(out), actor.widths, pruned.network.hidden, before, after)


def record(
    actor: SpikingActor, evaluator: Evaluator, seed: int, episodes: int
) -> tuple[list[Activity], float]:
    """How each layer fires over some episodes, and their mean return."""
    activities = [Activity(width) for width in actor.widths]
    with actor.recording() as spikes:

        def watch(transition: Transition) -> None:
            if actor.policy.network.spiking.memory:
                del spikes[-1][:-1]  # the readout sees only the last pass
            for activity, passes in zip(activities, spikes, strict=False):  # no output population
                activity.add(torch.stack(passes)[:, transition.active].flatten(0, 1))
            for passes in spikes:
                passes.clear()

        played = evaluator.play(actor.policy, seed, range(episodes), watch)
    return activities, statistics.fmean(episode.total for episode in played)
