"""The Trainer, checkpointing, signals, and launching ranks."""
