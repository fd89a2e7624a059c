from lightning_rl.config.sources import Source

__all__ = ["Source"]
