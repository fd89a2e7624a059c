"""A federation of Q-learners, as one algorithm."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch

from lightning_rl.algorithms.dqn import DQN, one_hot
from lightning_rl.algorithms.dqn.federation_settings import KEY, FederationSettings
from lightning_rl.algorithms.federation import information
from lightning_rl.algorithms.federation.averaging import split_layers
from lightning_rl.algorithms.federation.client import Client
from lightning_rl.algorithms.federation.global_model import EditMirror, GlobalModelHooks
from lightning_rl.algorithms.federation.server import Server
from lightning_rl.core.algorithm import Algorithm, EnvArgument
from lightning_rl.core.hooks import AlgorithmCallback, overrides
from lightning_rl.core.lightning_internals import count_optimizer_steps
from lightning_rl.core.metrics import prefixed
from lightning_rl.core.ranks import Ranks
from lightning_rl.data.checkpoint import SECTION, Checkpoint
from lightning_rl.data.episodes import Episode, Episodes, evaluation_statistics, training_statistics
from lightning_rl.data.memory import check_fits_in_memory
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface, inspect_env
from lightning_rl.errors import InputError, SettingError
from lightning_rl.nn.internals import share_parts
from lightning_rl.schema import parse, to_plain
from lightning_rl.schema.convert import field_values

# The parts of a run that the global model sees too, in a subclass's Lightning hooks.
_SHARED_PARTS = ("steps", "metrics", "latest", "training_envs", "run_state")
_FEDERATIONS_OWN = ("evaluate", "training_statistics", "config_warnings")


class ClientRollouts(NamedTuple):
    """A federation's batch: one rollout from each of this rank's clients."""

    rollouts: list[Rollout]

    @property
    def num_steps(self) -> int:
        return sum(rollout.num_steps for rollout in self.rollouts)

    @property
    def reward(self) -> torch.Tensor:
        return torch.cat([rollout.reward.flatten() for rollout in self.rollouts])


class Federation(Algorithm):
    """Clients that learn on their own envs, and now and then share weights or transitions.

    Each client holds a whole learner. One more learner, `global_model`, is never trained: it takes
    the clients' average, and its networks are this module's, which are evaluated and saved.

    Args:
        learner: `DQN`, or a subclass of it.
        env: The env of each client, as for `Algorithm`.
        total_steps: The environment steps of all clients together.
        federation: The `algorithm.federation` section of a config.
        **arguments: The other arguments of `learner`.
    """

    server: Server | None = None
    _is_training = False

    def __init__(
        self,
        learner: type[DQN],
        env: EnvArgument,
        total_steps: int = 100_000,
        *,
        federation: FederationSettings | Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        self.federation = parse(FederationSettings, federation, KEY)
        if not self.federation:
            raise SettingError(KEY, f"with {KEY}.enabled=false, train a {learner.__name__} instead")
        dataset = arguments.pop("dataset", None)  # which is refused below
        model = learner(env, total_steps, **arguments)
        for name in _FEDERATIONS_OWN:
            if overrides(model, name, DQN):
                raise InputError(
                    f"{learner.__name__}.{name} would not be called in a federation, which does "
                    f"that for all clients together; override Federation.{name} instead"
                )
        self._held, self._arguments = (model,), arguments  # in a tuple, so not a submodule
        vars(self).update(Settings=learner.Settings, defaults=learner.defaults)
        super().__init__(
            model.env,
            total_steps,
            **self._arguments_of(model, dataset=dataset, federation=self.federation),
        )
        vars(model).update({name: getattr(self, name) for name in _SHARED_PARTS})
        self.added_parameters = model.added_parameters

    @classmethod
    def from_arguments(cls, *args: Any, **kwargs: Any) -> Algorithm:
        """A checkpoint holds the learner's arguments, and by default that is a `DQN`."""
        return cls(*(args or [kwargs.pop("learner", DQN)]), **kwargs)

    @staticmethod
    def _arguments_of(model: DQN, **changes: Any) -> dict[str, Any]:
        sections = {"network": model.network, "eval": model.eval_config}
        run = {"seed": model.seed, "fast_path": model.fast_path}
        run["log_every_steps"] = model.steps.log_every_steps
        return sections | run | field_values(model.settings) | changes

    @property
    def global_model(self) -> DQN:
        """The learner whose networks hold the clients' average."""
        return self._held[0]

    @property
    def env_configs(self) -> list[EnvConfig]:
        return [*super().env_configs, *self.client_envs]

    def inspect_env(self) -> EnvInterface:
        interface, self.evaluator = self.global_model.interface, self.global_model.evaluator
        self.client_envs = self.federation.envs(self.env)
        found = [interface] * len(self.client_envs)
        for number, env in enumerate(self.client_envs):
            key = f"{KEY}.clients.{number}"
            if env != self.env:
                found[number] = _check_client(key, env, interface)
                if self.settings.one_hot:
                    one_hot.check_env(env, found[number], key)
        if self.federation.shares_transitions and len({x.has_action_mask for x in found}) > 1:
            raise SettingError(
                f"{KEY}.share",
                f"{KEY}.share needs action masks from every client or from none, since their "
                "transitions go into one buffer; set env.use_action_mask=false, or share weights",
            )
        return replace(interface, has_reset_steps=any(x.has_reset_steps for x in found))

    def _build_networks(self) -> None:
        """Use the global model's."""
        share_parts(self, self.global_model)
        split_layers(self.policy, self.federation)  # refuses a layer that does not exist
        # As a buffer, so that a resumed run is refused another number of clients.
        self.register_buffer("federation_clients", torch.arange(len(self.client_envs)))

    def configure_callbacks(self) -> Sequence[pl.Callback] | pl.Callback:
        return self.global_model.configure_callbacks()

    def configure_optimizers(self) -> Any:
        """The global model's optimisers never step, but the clients' follow their settings."""
        return self.global_model.configure_optimizers()

    def check_resources(self, ranks: Ranks) -> None:
        count = len(self.client_envs)
        self.global_model.check_resources(Ranks())  # a client is never split
        if count < ranks.size:
            raise SettingError(
                f"{KEY}.clients",
                f"{KEY}.clients has {count}, too few for {ranks.size} devices: each needs one",
            )
        most = math.ceil(count / ranks.size)
        size = most * self.global_model.buffer_bytes()
        check_fits_in_memory("algorithm.buffer_size", "a replay buffer for each client", size)
        if self.federation.sync == "determinant":
            information.check_fits(self.global_model.policy, most)

    def min_rollout_steps(self) -> int:
        return self.settings.rollout_steps * sum(env.num_envs for env in self.client_envs)

    def start(self) -> None:
        ranks, count, resumed = self.ranks, len(self.client_envs), self.run_state.resumed
        saved = resumed[SECTION].get("clients") if resumed else None  # none before training began
        clients = [
            Client(
                number, self._make_learner(number), self, self.federation, saved and saved[number]
            )
            for number in range(ranks.index, count, ranks.size)
        ]
        self.server = Server(self.federation, clients, count, ranks)
        self._mirror = EditMirror(self.global_model, [client.learner for client in clients])
        self._is_training, self._mirrored_settings = True, self.settings
        if resumed and saved:
            self.server.load_state_dict(resumed[SECTION]["server"])

    def _make_learner(self, number: int) -> DQN:
        model, env = self.global_model, self.client_envs[number]
        share = env.num_envs / sum(other.num_envs for other in self.client_envs)
        interval = math.ceil(share * self.steps.log_every_steps)
        changes = self._arguments_of(model, log_every_steps=interval)
        learner = type(model)(env, math.ceil(share * self.total_steps), **self._arguments | changes)
        learner.is_pretrained = self.is_pretrained
        learner.buffers_on_device = math.ceil(len(self.client_envs) / self.ranks.size)
        return learner

    def _mirror_edits(self) -> None:
        assert self.server
        self._mirror.update()
        if self.settings is not self._mirrored_settings:  # a callback has replaced them
            self._mirrored_settings = self.settings
            for client in self.server.clients:
                client.learner.settings = replace(self.settings, federation=None)

    def _update_global_model(self) -> None:
        """After training it is the user's, who may load other weights into it."""
        if self.server and self._is_training:
            self.server.write_global_model(self)
            self.reset_targets()

    def collect(self) -> ClientRollouts:
        assert self.server
        self._mirror_edits()
        return ClientRollouts([client.learner.collect() for client in self.server.clients])

    def training_step(self, batch: ClientRollouts, batch_idx: int) -> None:
        assert self.server
        self._mirror_edits()
        for client, rollout in zip(self.server.clients, batch.rollouts, strict=True):
            client.learn(rollout, batch_idx)
        count_optimizer_steps(self.trainer)  # one for all, since ranks may hold unequal numbers
        self.server.hold_round_if_due()
        if self.steps.is_report_due:
            self.report(prefixed("federation", self.server.totals()))

    def training_statistics(self) -> dict[str, float]:
        assert self.server
        episodes = [client.take_episodes() for client in self.server.clients]
        return self._for_all_and_each(training_statistics, self.server.gather(episodes))

    def evaluate(self) -> dict[str, float]:
        """Play the global model on every client's env, with that client's personal layers."""
        if not self.server:  # it was loaded, and has no clients
            return super().evaluate()
        self._update_global_model()
        policy, numbers, episodes = copy.deepcopy(self.policy), range(self.eval_config.episodes), []
        with self.env_guard.evaluating():
            for client in self.server.clients:
                policy.load_state_dict(self.server.personal_layers(client), strict=False)
                seed = self.eval_config.episode_seed(self.seed, "evaluation", client.number)
                episodes.append(client.learner.evaluator.play(policy, seed, numbers))
        return self._for_all_and_each(evaluation_statistics, self.server.gather(episodes))

    def _for_all_and_each(
        self,
        summarize: Callable[[Sequence[Episode]], dict[str, float]],
        by_client: Sequence[Sequence[Episode]],
    ) -> dict[str, float]:
        metrics = summarize(self._announce(Episodes.join(by_client)))
        for number, episodes in enumerate(by_client):
            metrics |= prefixed(f"client_{number}", summarize(episodes))
        return metrics

    def is_better(self, new: Mapping[str, float], best: Mapping[str, float]) -> bool:
        return self.global_model.is_better(new, best)

    def reset_targets(self) -> None:
        self.global_model.reset_targets()

    def on_train_end(self) -> None:
        self._update_global_model()
        self._is_training = False

    def get_config(self) -> dict[str, Any]:
        config = self.global_model.get_config()
        config["algorithm"]["federation"] = to_plain(self.federation)
        return config

    def restore_settings(self, checkpoint: Checkpoint, is_new_run: bool = False) -> None:
        model = self.global_model
        model.restore_settings(checkpoint, is_new_run)
        self.network = model.network
        own = field_values(model.settings) | {"federation": self.federation}
        self.settings = replace(self.settings, **own)

    def save_state(self, checkpoint: Checkpoint) -> None:
        self.global_model.save_state(checkpoint)
        if self.server:
            self._update_global_model()
            checkpoint["state_dict"] = self.state_dict()
            checkpoint[SECTION] |= {
                "clients": self.server.gather_states(),
                "personal": self.server.personal,
                "server": self.server.state_dict(),
            }

    def load_state(self, checkpoint: Checkpoint) -> None:
        self.server = None  # its clients belong to another run
        self.global_model.load_state(checkpoint)

    def _callbacks(self) -> list[AlgorithmCallback]:
        self.global_model.trainer = self.trainer
        return [*super()._callbacks(), GlobalModelHooks(self.global_model)]

    def _make_optimization(self) -> None:
        model = self.global_model.to(self.device, self.dtype)
        model.ranks = self.ranks
        model._make_optimization()
        self.optimization = model.optimization


def _check_client(key: str, env: EnvConfig, expected: EnvInterface) -> EnvInterface:
    try:
        found = inspect_env(env)
    except InputError as error:
        raise SettingError(key, f"{key}: {error}") from None
    forms = [
        (x.first_observation.shape, x.first_observation.dtype, x.action_space, x.reward_shape)
        for x in (found, expected)
    ]
    if forms[0] != forms[1]:
        raise SettingError(
            key,
            f"{key} has {found.observation_space} and {found.action_space}, but env has "
            f"{expected.observation_space} and {expected.action_space}; one network must fit both, "
            "and the reward must be one number",
        )
    return found
