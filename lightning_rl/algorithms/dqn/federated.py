"""`dqn`: one learner, or a federation of them."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from lightning_rl.algorithms.dqn.learner import QLearning
from lightning_rl.algorithms.dqn.settings import QSettings
from lightning_rl.algorithms.federation.averaging import split_layers
from lightning_rl.algorithms.federation.client import Client
from lightning_rl.algorithms.federation.server import Server
from lightning_rl.algorithms.federation.settings import KEY, FederationSettings
from lightning_rl.core.metrics import prefixed
from lightning_rl.core.ranks import Ranks
from lightning_rl.data.checkpoint import SECTION
from lightning_rl.data.episodes import Episode, evaluation_statistics, training_statistics
from lightning_rl.data.memory import check_fits_in_memory
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface, inspect_env
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.errors import InputError, SettingError
from lightning_rl.schema.convert import field_values


@dataclass(frozen=True, kw_only=True)
class DQNSettings(QSettings):
    federation: FederationSettings | None = None


class ClientRollouts(NamedTuple):
    """A federation's batch: one rollout from each of this rank's clients."""

    rollouts: list[Rollout]

    @property
    def num_steps(self) -> int:
        return sum(rollout.num_steps for rollout in self.rollouts)


class DQN(QLearning):
    """Deep Q-learning, federated if `federation` says so.

    Each client is then an instance of this class with no federation, and `policy` is the global
    model, which is only evaluated and saved.
    """

    Settings = DQNSettings
    settings: DQNSettings
    server: Server | None = None

    @property
    def federation(self) -> FederationSettings | None:
        federation = self.settings.federation
        return federation if federation and federation.enabled else None

    def inspect(self) -> EnvInterface:
        interface = super().inspect()
        self.client_envs = self.federation.envs(self.env) if self.federation else []
        for number, env in enumerate(self.client_envs):
            if env != self.env:
                _check_client(f"{KEY}.clients.{number}", env, interface)
        return interface

    def build(self) -> None:
        super().build()
        if self.federation:
            split_layers(self.policy, self.federation)  # refuses a layer that does not exist
            # As a buffer, so that a resumed run is refused another number of clients.
            self.register_buffer("federation_clients", torch.arange(len(self.client_envs)))

    def check(self, ranks: Ranks) -> None:
        count = len(self.client_envs)
        super().check(Ranks() if count else ranks)  # a client is never split
        if 0 < count < ranks.size:
            raise SettingError(
                f"{KEY}.clients",
                f"{KEY}.clients has {count}, too few for {ranks.size} devices: each needs one",
            )
        size = math.ceil(count / ranks.size) * self.buffer_bytes()
        check_fits_in_memory("algorithm.buffer_size", "a replay buffer for each client", size)

    def start(self) -> None:
        if not self.federation:
            super().start()
            return
        ranks, count = self.ranks, len(self.client_envs)
        saved = self._resumed.get("clients") or [None] * count
        clients = [
            Client(number, self._make_learner(number), ranks.device, self.metrics, saved[number])
            for number in range(ranks.index, count, ranks.size)
        ]
        self.server = Server(self.federation, clients, count, ranks)
        if self._resumed:
            self.server.load_state_dict(self._resumed["server"])

    def _make_learner(self, number: int) -> QLearning:
        """Made from the run's seed, so that all clients start alike and have the same priors."""
        env = self.client_envs[number]
        share = env.num_envs / sum(other.num_envs for other in self.client_envs)
        learner = type(self)(
            env,
            math.ceil(share * self.total_steps),
            seed=self.seed,
            network=self.network,
            eval=self.eval_config,
            log_every_steps=math.ceil(share * self._log_every_steps),
            **field_values(self.settings) | {"federation": None},
        )
        learner.buffers_on_device = math.ceil(len(self.client_envs) / self.ranks.size)
        self._open_envs.callback(learner.teardown, "fit")
        return learner

    def fewest_steps_per_rollout(self) -> int:
        envs = self.client_envs or [self.env]
        return self.settings.rollout_steps * sum(env.num_envs for env in envs)

    def collect(self) -> Any:
        if not self.server:
            return super().collect()
        return ClientRollouts([client.learner.collect() for client in self.server.clients])

    def training_step(self, batch: Any) -> None:
        if not self.server:
            super().training_step(batch)
            return
        for client, rollout in zip(self.server.clients, batch.rollouts, strict=True):
            client.learn(rollout)
        self.count_step()
        self.server.hold_round_if_due()
        if self.is_reporting:
            self.report(prefixed("federation", self.server.state_dict()))

    def take_training_statistics(self) -> dict[str, float]:
        if not self.server:
            return super().take_training_statistics()
        own = [client.take_episodes() for client in self.server.clients]
        return _for_all_and_each(training_statistics, self.server.gather(own))

    def evaluate(self) -> dict[str, float]:
        """The global model on every client's env, with that client's personal layers."""
        if not self.server:
            return super().evaluate()
        self.server.write_global_model(self.policy)
        policy, numbers, own = copy.deepcopy(self.policy), range(self.eval_config.episodes), []
        for client in self.server.clients:
            policy.load_state_dict(self.server.personal_layers(client), strict=False)
            seed = derive_seed(self.seed, "evaluation", client.number)
            own.append(client.learner.evaluator.play(policy, seed, numbers))
        return _for_all_and_each(evaluation_statistics, self.server.gather(own))

    def on_train_end(self) -> None:
        super().on_train_end()
        if self.server:
            self.server.write_global_model(self.policy)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if server := self.server:
            server.write_global_model(self.policy)
            checkpoint["state_dict"] = self.state_dict()
            checkpoint[SECTION] = checkpoint.get(SECTION, {}) | {
                "clients": server.gather([client.state_dict() for client in server.clients]),
                "personal": server.personal,
                "server": server.state_dict(),
            }
        super().on_save_checkpoint(checkpoint)


def _check_client(key: str, env: EnvConfig, expected: EnvInterface) -> None:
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


def _for_all_and_each(
    summarise: Callable[[Sequence[Episode]], dict[str, float]], by_client: list[list[Episode]]
) -> dict[str, float]:
    metrics = summarise([episode for episodes in by_client for episode in episodes])
    for number, episodes in enumerate(by_client):
        metrics |= prefixed(f"client_{number}", summarise(episodes))
    return metrics
