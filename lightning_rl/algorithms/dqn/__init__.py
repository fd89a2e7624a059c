"""Deep Q-learning, its ways to explore, and federation."""

from lightning_rl.algorithms.dqn.federated import DQN

__all__ = ["DQN"]
