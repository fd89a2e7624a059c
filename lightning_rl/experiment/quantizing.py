"""`quantize`: an agent with low-precision weights, and what that costs in return."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning_rl import trust
from lightning_rl.data.checkpoint import policy_checkpoint, write_checkpoint
from lightning_rl.errors import InputError
from lightning_rl.experiment.evaluating import check_episodes, playing, score
from lightning_rl.experiment.saved import open_to_shrink
from lightning_rl.files import user_path
from lightning_rl.nn.quantization import quantized

_BITS = range(2, 17)


@dataclass(frozen=True)
class QuantizeResult:
    """The fields of `quantize --json`. Both returns are from the same fresh episodes.

    Attributes:
        checkpoint: The path of the quantised agent.
        bits: The width of its weights.
        return_before: The mean return of the original agent.
        return_after: That of the quantised one.
    """

    checkpoint: str
    bits: int
    return_before: float
    return_after: float


def quantize(
    checkpoint: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    *,
    bits: int = 8,
    episodes: int = 20,
    allow_imports: trust.AllowImports = False,
) -> QuantizeResult:
    """Round the weights that act to fewer bits, and score the agent before and after.

    Args:
        checkpoint: A checkpoint or an MLflow run id.
        out: The `.ckpt` file to write. It holds the policy, and no run to resume.
        overrides: `key=value` texts that change the stored `env`, `eval` or `seed`.
        bits: The bits of each weight, from 2 to 16.
        episodes: How many to score each agent on.
        allow_imports: The modules, files or folders that a checkpoint from elsewhere may import
            code from, or True for any.
    """
    check_episodes(episodes)
    if bits not in _BITS:
        raise InputError(f"weights may have {_BITS[0]} to {_BITS[-1]} bits, not {bits}")
    out = user_path(out)
    saved = open_to_shrink(checkpoint, out, overrides)
    with playing(saved, overrides, allow_imports) as (policy, config):
        rounded = quantized(policy, bits)
        before, after = (score(x, config, episodes).return_mean for x in (policy, rounded))
        write_checkpoint(policy_checkpoint(rounded, saved.config), out)
    return QuantizeResult(str(out), bits, before, after)
