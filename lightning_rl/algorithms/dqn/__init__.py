"""Deep Q-learning, its ways to explore, and federation."""

from lightning_rl.algorithms.dqn.learner import QLearning as DQN

__all__ = ["DQN"]
