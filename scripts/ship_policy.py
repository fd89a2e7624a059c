"""Make a pico checkpoint the policy that `solve` uses: python scripts/ship_policy.py CKPT"""

import sys

from lightning_rl.data.checkpoint import policy_checkpoint, restore_policy, write_checkpoint
from lightning_rl.experiment.saved import open_saved
from lightning_rl.mapf.shipped import DEFAULT_POLICY

if __name__ == "__main__":
    saved = open_saved(sys.argv[1], prefer="last")
    # These two sections describe the machine that trained it.
    config = {k: v for k, v in saved.config.items() if k not in ("checkpoint", "tracking")}
    write_checkpoint(policy_checkpoint(restore_policy(saved.checkpoint), config), DEFAULT_POLICY)
    print(f"{DEFAULT_POLICY}: {DEFAULT_POLICY.stat().st_size:,} bytes")
