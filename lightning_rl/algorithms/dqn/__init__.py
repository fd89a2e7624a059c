"""Deep Q-learning, and its ways to explore."""

from lightning_rl.algorithms.dqn.algorithm import DQN

__all__ = ["DQN"]
