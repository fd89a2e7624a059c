"""PICO: a decentralised path-finding policy, learned from a planner and from reward."""

from lightning_rl.algorithms.pico.algorithm import PICO

__all__ = ["PICO"]
