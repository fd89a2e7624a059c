"""One member of a federation."""

import logging
import statistics
from collections import deque
from typing import Any

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from lightning_rl.algorithms.dqn import DQN
from lightning_rl.algorithms.federation.averaging import added_tensors
from lightning_rl.algorithms.federation.information import Information, information_class
from lightning_rl.algorithms.federation.mixing import Mixed
from lightning_rl.core.capture import Captures
from lightning_rl.core.clients import FederationSettings
from lightning_rl.core.metrics import MetricWindow
from lightning_rl.core.optimization import Optimization
from lightning_rl.core.ranks import Ranks
from lightning_rl.data.episodes import Episodes
from lightning_rl.data.replay.exchange import Steps
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.seeding import derive_seed

logger = logging.getLogger(__name__)

_EPISODES_IN_A_SCORE = 10


class ClientLearner(Mixed, DQN):
    """A learner that a `Client` drives; `optimizers` and `manual_backward` act on it alone."""

    host: tuple[DQN]  # the federation; in a tuple, so as not to be a submodule
    noise_label: str | int = "all"  # learners with the same label redraw the same PHE weight noise

    @property
    def run_steps(self) -> int:
        return self.host[0].env_steps

    def redraw_seed(self) -> int:
        return derive_seed(super().redraw_seed(), self.noise_label)

    def make_captures(self) -> Captures:
        return self.host[0].captures

    def optimizers(self, use_pl_optimizer: bool = True) -> Any:
        return _one_or_all(self.optimization.optimizers)

    def lr_schedulers(self) -> Any:
        return _one_or_all([x.scheduler for x in self.optimization.learning_rates.configs])

    def manual_backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        self.optimization.call_hook("on_before_backward", loss)
        self.backward(loss, *args, **kwargs)
        self.optimization.call_hook("on_after_backward")

    def log(self, name: str, value: Any, *args: Any, **options: Any) -> None:
        self.host[0].log(name, value, *args, **options)

    def count_step(self, count: int = 1) -> None:
        """The federation counts one for each round of rollouts."""


def _one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items or None


class Client:
    """Drives a whole learner, with its own envs, buffer and optimiser, in place of a Trainer.

    Its random streams follow from its `number` and not from its rank, so it learns the same
    wherever it is dealt. `saved` is what `state_dict` gave, if the run is being resumed.
    """

    def __init__(
        self,
        number: int,
        learner: ClientLearner,
        host: DQN,
        settings: FederationSettings,
        saved: dict[str, Any] | None,
    ) -> None:
        self.number = number
        device = host.ranks.device
        self.learner = learner.to(device, host.dtype)
        self.episodes = 0
        self._returns: deque[float] = deque(maxlen=_EPISODES_IN_A_SCORE)
        self._unreported: list[Episodes] = []
        learner.ranks, learner.metrics = Ranks(device=device), _ClientMetrics(host.metrics, number)
        learner.host, learner.trainer = (host,), host.trainer
        # All clients start from the global model, priors included.
        learner.load_state_dict(saved["weights"] if saved else host.state_dict(), strict=False)
        for name, parameter in learner.named_parameters():
            parameter.requires_grad_(host.get_parameter(name).requires_grad)
        learner.optimization = Optimization(learner, *learner.new_optimizers(), learner.fast_path)
        if saved:
            learner.env_steps, self.episodes = saved["env_steps"], saved["episodes"]
            self._returns.extend(saved["returns"])
            self._load_optimizers(saved)
        seed = derive_seed(learner.seed, "client", number)
        learner.start_parts(seed, saved and saved["local"], is_resumed=bool(saved))
        if settings.shares_transitions and (count := learner.replay.never_sent):
            logger.warning(
                "env.num_envs has changed, so client %d keeps its last %d transitions to itself",
                *(number, count),
            )
        if not settings.shares_weights:
            learner.noise_label = number
        # With the same data and the same offsets, PHE's clients would all play the same episode.
        if settings.share == "transitions" and not saved:
            learner.variant.redraw(learner.replay, learner.redraw_seed())
        self.information: Information | None = None
        if settings.sync == "determinant":
            self.information = information_class(learner.policy)(learner.policy)
            if saved and saved.get("information"):
                self.information.load_state_dict(saved["information"])
        self.online: dict[str, Tensor] = learner.policy.state_dict()
        self.target: dict[str, Tensor] = learner.target.state_dict()
        self.added = added_tensors(learner)

    def _load_optimizers(self, saved: dict[str, Any]) -> None:
        optimization = self.learner.optimization
        # The first release kept the state of one optimiser, without its groups.
        states = saved.get("optimizers") or [{"state": saved["optimizer"]}]
        for optimizer, state in zip(optimization.optimizers, states, strict=False):
            optimizer.load_state_dict(optimizer.state_dict() | state)
        for config, state in zip(
            optimization.learning_rates.configs, saved.get("schedulers", ()), strict=False
        ):
            config.scheduler.load_state_dict(state)

    @property
    def score(self) -> float:
        """The mean return of its latest episodes."""
        return statistics.fmean(self._returns) if self._returns else torch.nan

    def learn(self, rollout: Rollout) -> None:
        self.learner.on_train_batch_start(rollout, 0)
        self.learner.training_step(rollout)
        self.learner.optimization.learning_rates.after_rollout()
        if information := self.information:
            information.add(information.unsent, rollout.observation, rollout.action, rollout.valid)
        ended = self.learner.collectors[0].take_episodes()
        self.episodes += len(ended)
        if ended:
            self._returns.extend(ended.reward[-_EPISODES_IN_A_SCORE:, 0].tolist())
            self._unreported.append(ended)

    def information_gain(self) -> float:
        assert self.information
        gain = self.information.gain()
        self.learner.metrics.add("federation/information_gain", gain)
        return gain

    def receive(self, steps: Steps) -> None:
        """Take in another client's transitions."""
        self.learner.replay.receive(steps)
        if information := self.information:
            shown = steps["observation"], steps["action"], steps.get("valid")
            information.add(information.shared, *shown)

    def take_episodes(self) -> Episodes:
        episodes, self._unreported = self._unreported, []
        return Episodes.join(episodes)

    def state_dict(self) -> dict[str, Any]:
        learner = self.learner
        optimization = learner.optimization
        return {
            "weights": _on_cpu(learner.state_dict()),
            "optimizers": _on_cpu([x.state_dict() for x in optimization.optimizers]),
            "schedulers": [x.scheduler.state_dict() for x in optimization.learning_rates.configs],
            "local": learner.local.gather(),
            "env_steps": learner.env_steps,
            "episodes": self.episodes,
            "returns": list(self._returns),
            "information": self.information and self.information.state_dict(),
        }


def _on_cpu(state: Any) -> Any:
    return move_data_to_device(state, torch.device("cpu"))


class _ClientMetrics(MetricWindow):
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
