"""One member of a federation."""

import statistics
from collections import deque
from typing import Any

import torch
from torch import Tensor

from lightning_rl.algorithms.dqn.learner import QLearning
from lightning_rl.core.metrics import MetricWindow
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.resumable import LocalState
from lightning_rl.data.episodes import Episode
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.seeding import derive_seed

_EPISODES_IN_A_SCORE = 10


class Client:
    """Drives a whole learner, with its own envs, buffer and optimiser, in place of a Trainer.

    Its random streams follow from its `number` and not from its rank, so it learns the same
    wherever it is dealt. `saved` is what `state_dict` gave, if the run is being resumed.
    """

    def __init__(
        self,
        number: int,
        learner: QLearning,
        device: torch.device | str,
        metrics: MetricWindow,
        saved: dict[str, Any] | None,
    ) -> None:
        self.number = number
        self.learner = learner.to(device)
        self.episodes = 0
        self._returns: deque[float] = deque(maxlen=_EPISODES_IN_A_SCORE)
        self._unreported: list[Episode] = []
        learner.ranks, learner.metrics = Ranks(device=device), _Tagged(metrics, number)
        if saved:
            learner.load_state_dict(saved["weights"])
            learner.env_steps, self.episodes = saved["env_steps"], saved["episodes"]
            self._returns.extend(saved["returns"])
        seed = derive_seed(learner.seed, "client", number)
        learner.local = LocalState(seed, learner.ranks, learner.env_steps, saved and saved["local"])
        learner.direct_optimizers = learner.new_optimizers()  # its gradients are not for DDP
        learner.start()
        learner.local.restore()
        if saved:  # the optimiser's settings are the config's, which may have changed
            state = learner.optimizer.state_dict() | {"state": saved["optimizer"]}
            learner.optimizer.load_state_dict(state)
        self.online: dict[str, Tensor] = learner.policy.state_dict()
        self.target: dict[str, Tensor] = learner.target.state_dict()

    @property
    def score(self) -> float:
        """The mean return of its latest episodes."""
        return statistics.fmean(self._returns) if self._returns else torch.nan

    def learn(self, rollout: Rollout) -> None:
        self.learner.on_train_batch_start(rollout, 0)
        self.learner.training_step(rollout)
        ended = self.learner.collectors[0].take_episodes()
        self.episodes += len(ended)
        self._returns.extend(episode.total for episode in ended)
        self._unreported += ended

    def take_episodes(self) -> list[Episode]:
        episodes, self._unreported = self._unreported, []
        return episodes

    def state_dict(self) -> dict[str, Any]:
        learner = self.learner
        optimizer = learner.optimizer.state_dict()["state"]
        return {
            "weights": _on_cpu(learner.state_dict()),
            "optimizer": {index: _on_cpu(state) for index, state in optimizer.items()},
            "local": learner.local.gather(),
            "env_steps": learner.env_steps,
            "episodes": self.episodes,
            "returns": list(self._returns),
        }


def _on_cpu(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu() for name, tensor in tensors.items()}


class _Tagged(MetricWindow):
    """Passes `loss/q` on to the run's window, both as it is and as `loss/client_0/q`."""

    def __init__(self, window: MetricWindow, number: int) -> None:
        super().__init__()
        self._window = window
        self._tag = f"/client_{number}/"

    def add(self, name: str, value: Tensor | float) -> None:
        self._window.add(name, value)
        self._window.add(name.replace("/", self._tag, 1), value)

    def keep_compiled(self) -> None:
        self._window.keep_compiled()
