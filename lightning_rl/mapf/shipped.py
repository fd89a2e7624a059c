"""The policy that comes with the package."""

from pathlib import Path

DEFAULT_POLICY = Path(__file__).with_name("default_policy.ckpt")
NAMED_CHECKPOINTS = {"pico/shipped": DEFAULT_POLICY}  # accepted wherever a checkpoint is
