"""One member of a federation."""

import logging
import statistics
from collections import deque
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import SingleDeviceStrategy
from pytorch_lightning.utilities import move_data_to_device
from pytorch_lightning.utilities.signature_utils import is_param_in_hook_signature
from torch import Tensor

from lightning_rl.algorithms.dqn import DQN
from lightning_rl.algorithms.dqn.federation_settings import FederationSettings
from lightning_rl.algorithms.federation.averaging import added_tensors
from lightning_rl.algorithms.federation.information import Information, information_class
from lightning_rl.core.algorithm import Algorithm
from lightning_rl.core.lifecycle import start_training
from lightning_rl.core.lightning_internals import call_module_hook
from lightning_rl.core.metrics import MetricWindow
from lightning_rl.core.ranks import Ranks
from lightning_rl.data.checkpoint import SECTION, Checkpoint
from lightning_rl.data.episodes import Episodes
from lightning_rl.data.replay.exchange import Steps
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.seeding import derive_seed

logger = logging.getLogger(__name__)

_EPISODES_IN_A_SCORE = 10


class ClientTrainer:
    """What a client's learner has as its `trainer`: the run's, but with optimisers of its own."""

    def __init__(self, trainer: pl.Trainer, learner: DQN) -> None:
        vars(self).update(_trainer=trainer, lightning_module=learner)
        learner.trainer = self
        device, precision = trainer.strategy.root_device, trainer.precision_plugin
        strategy = vars(self)["strategy"] = SingleDeviceStrategy(device, precision_plugin=precision)
        vars(strategy)["reduce"] = trainer.strategy.reduce  # `self.log` needs one for all
        strategy.connect(learner)
        strategy.setup_optimizers(learner.trainer)
        vars(self)["optimizers"] = strategy.optimizers
        vars(self)["lr_scheduler_configs"] = strategy.lr_scheduler_configs

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_trainer"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._trainer, name, value)  # such as `should_stop`


class Client:
    """Drives a whole learner, with its own envs, buffer and optimiser, in place of a Trainer.

    Its random streams follow from its `number` and not from its rank, so it learns the same
    on any rank. `saved` is what `state_dict` gave, if the run is being resumed.
    """

    def __init__(
        self,
        number: int,
        learner: DQN,
        host: Algorithm,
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
        learner.captures = host.captures
        resumed = host.run_state.resumed
        if resumed and saved:
            own = saved["state"] | {SECTION: resumed[SECTION] | saved["state"][SECTION]}
            learner.load_state(resumed | own | {"state_dict": saved["weights"]})
        # All clients start from the global model, priors included.
        learner.load_state_dict(saved["weights"] if saved else host.state_dict(), strict=False)
        for name, parameter in learner.named_parameters():
            parameter.requires_grad_(host.get_parameter(name).requires_grad)
        ClientTrainer(host.trainer, learner)
        learner._make_optimization()
        if saved:
            learner.steps.move_to(saved["env_steps"], 0.0, 0)
            self.episodes = saved["episodes"]
            self._returns.extend(saved["returns"])
            self._load_optimizers(saved)
        learner.training_envs.follow_schedule(host.env_steps)
        try:
            start_training(learner, derive_seed(learner.seed, "client", number), saved)
        finally:  # so that they are closed
            host.training_envs.include(learner.training_envs)
        if settings.shares_transitions and learner.replay.never_sent:
            logger.warning(
                "env.num_envs has changed, so client %d keeps its last %d transitions to itself",
                *(number, learner.replay.never_sent),
            )
        learner.noise_group = "all" if settings.shares_weights else number
        # With the same data and the same offsets, PHE's clients would all play the same episode.
        if settings.share == "transitions" and not saved:
            learner.variant.redraw(learner.replay, learner.redraw_seed())
        self.information: Information | None = None
        if settings.sync == "determinant":
            self.information = information_class(learner.policy)(learner.policy)
            if saved and saved["information"]:
                self.information.load_state_dict(saved["information"])
        self.online: dict[str, Tensor] = learner.policy.state_dict()
        self.target: dict[str, Tensor] = learner.target.state_dict()
        self.added = added_tensors(learner)
        self._takes_index = is_param_in_hook_signature(
            learner.training_step, "batch_idx", min_args=2
        )

    def _load_optimizers(self, saved: dict[str, Any]) -> None:
        optimization = self.learner.optimization
        for optimizer, state in zip(optimization.optimizers, saved["optimizers"], strict=False):
            optimizer.load_state_dict(optimizer.state_dict() | state)
        for config, state in zip(
            optimization.learning_rates.configs, saved["schedulers"], strict=False
        ):
            config.scheduler.load_state_dict(state)

    @property
    def score(self) -> float:
        """The mean return of its latest episodes."""
        return statistics.fmean(self._returns) if self._returns else torch.nan

    def learn(self, rollout: Rollout, index: int) -> None:
        """Do for the learner what a Trainer does with one batch."""
        learner, information = self.learner, self.information
        learner.steps.advance(learner.count_steps(rollout))
        call_module_hook(learner, "on_train_batch_start", rollout, index)
        arguments = (rollout, index) if self._takes_index else (rollout,)
        output = call_module_hook(learner, "training_step", *arguments)
        learner.optimization.learning_rates.after_rollout()
        call_module_hook(learner, "on_train_batch_end", output, rollout, index)
        if information:
            information.add(information.unsent, rollout.observation, rollout.action, rollout.valid)
        ended = learner.collector.take_episodes()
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
        """Store another client's transitions."""
        self.learner.replay.receive(steps)
        if self.information:
            fields = steps["observation"], steps["action"], steps.get("valid")
            self.information.add(self.information.shared, *fields)

    def take_episodes(self) -> Episodes:
        episodes, self._unreported = self._unreported, []
        return Episodes.join(episodes)

    def state_dict(self) -> dict[str, Any]:
        learner = self.learner
        optimization = learner.optimization
        own: Checkpoint = {SECTION: {}}
        learner.save_state(own)
        return {
            "state": own,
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
        if "/" in name:
            self._window.add(name.replace("/", self._tag, 1), value)

    def keep_compiled(self) -> None:
        self._window.keep_compiled()
