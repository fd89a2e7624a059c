"""A federation of Q-learners, as one algorithm."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from lightning_rl.algorithms.dqn import DQN, one_hot
from lightning_rl.algorithms.dqn.settings import DQNSettings
from lightning_rl.algorithms.federation import information
from lightning_rl.algorithms.federation.averaging import split_layers
from lightning_rl.algorithms.federation.client import Client, ClientLearner
from lightning_rl.algorithms.federation.mixing import Mixed, mixed
from lightning_rl.algorithms.federation.relay import Relay
from lightning_rl.algorithms.federation.server import Server
from lightning_rl.core.clients import KEY, FederationSettings
from lightning_rl.core.idle_keys import warn_if_set
from lightning_rl.core.metrics import prefixed
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.training_envs import TrainingEnvs
from lightning_rl.data.checkpoint import SECTION
from lightning_rl.data.episodes import Episode, Episodes, evaluation_statistics, training_statistics
from lightning_rl.data.memory import check_fits_in_memory
from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface, inspect_env
from lightning_rl.errors import InputError, SettingError
from lightning_rl.schema import to_plain
from lightning_rl.schema.convert import field_values


class ClientRollouts(NamedTuple):
    """A federation's batch: one rollout from each of this rank's clients."""

    rollouts: list[Rollout]

    @property
    def num_steps(self) -> int:
        return sum(rollout.num_steps for rollout in self.rollouts)


def federated(learner: Any) -> type:
    """What `DQN`, or a subclass of it, becomes when its settings have a `federation`."""
    return mixed(learner, Federation) if DQN in learner.__mro__ else learner


class Federation(Mixed, DQN):
    """Drives clients, each a learner of the class that was asked for, and holds their rounds.

    Its own `policy` is the global model, which is only evaluated and saved.
    """

    takes_dataset = False
    settings: DQNSettings
    server: Server | None = None

    @property
    def federation(self) -> FederationSettings:
        assert self.settings.federation is not None
        return self.settings.federation

    def inspect(self) -> EnvInterface:
        interface = super().inspect()
        self.client_envs = self.federation.envs(self.env)
        masked = set()
        for number, env in enumerate(self.client_envs):
            key, found = f"{KEY}.clients.{number}", interface
            if env != self.env:
                found = _check_client(key, env, interface)
                self.may_skip_steps |= found.may_skip_steps
                if self.settings.one_hot:
                    one_hot.check_env(env, found, key)
            masked.add(found.has_action_mask)
        if self.federation.shares_transitions and len(masked) > 1:
            raise SettingError(
                f"{KEY}.share",
                f"{KEY}.share needs action masks from every client or from none, since their "
                "transitions go into one buffer; set env.use_action_mask=false, or share weights",
            )
        return interface

    def build(self) -> None:
        super().build()
        split_layers(self.policy, self.federation)  # refuses a layer that does not exist
        # As a buffer, so that a resumed run is refused another number of clients.
        self.register_buffer("federation_clients", torch.arange(len(self.client_envs)))

    def check(self, ranks: Ranks) -> None:
        count = len(self.client_envs)
        super().check(Ranks())  # a client is never split
        if count < ranks.size:
            raise SettingError(
                f"{KEY}.clients",
                f"{KEY}.clients has {count}, too few for {ranks.size} devices: each needs one",
            )
        most = math.ceil(count / ranks.size)
        size = most * self.buffer_bytes()
        check_fits_in_memory("algorithm.buffer_size", "a replay buffer for each client", size)
        if self.federation.sync == "determinant":
            information.check_fits(self.policy, most)

    def _derived_envs(self) -> list[EnvConfig]:
        return [*super()._derived_envs(), *self.client_envs]

    def _warn(self) -> None:
        super()._warn()
        settings = self.federation
        if settings.sync == "never":
            names = ["share", "every_steps", "every_episodes", "weighting", "personal"]
            warn_if_set(settings, names, f"with {KEY}.sync=never", KEY)
        elif settings.every_episodes:
            warn_if_set(settings, ["every_steps"], f"with {KEY}.every_episodes", KEY)
        if settings.shares_transitions and not settings.shares_weights:
            warn_if_set(settings, ["personal"], f"with {KEY}.share=transitions", KEY)
        if settings.sync != "exponential":
            warn_if_set(settings, ["base"], f"without {KEY}.sync=exponential", KEY)
        if settings.sync != "determinant":
            warn_if_set(settings, ["threshold"], f"without {KEY}.sync=determinant", KEY)

    def start(self) -> None:
        ranks, count = self.ranks, len(self.client_envs)
        saved = self._resumed.get("clients") or [None] * count
        clients = [
            Client(number, self._make_learner(number), self, self.federation, saved[number])
            for number in range(ranks.index, count, ranks.size)
        ]
        self.server = Server(self.federation, clients, count, ranks)
        self._relay = Relay(self, [client.learner for client in clients])
        if self._resumed:
            self.server.load_state_dict(self._resumed["server"])

    def _make_learner(self, number: int) -> ClientLearner:
        env = self.client_envs[number]
        share = env.num_envs / sum(other.num_envs for other in self.client_envs)
        own = {
            "env": env,
            "total_steps": math.ceil(share * self.total_steps),
            "seed": self.seed,
            "network": self.network,
            "eval": self.eval_config,
            "log_every_steps": math.ceil(share * self._log_every_steps),
            "fast_path": self.fast_path,
        }
        keywords = self._keywords | own | field_values(self.settings) | {"federation": None}
        keywords["normalize_rewards"] = False  # or it would measure its own
        learner = mixed(self.user_class, ClientLearner)(
            keywords.pop("env"), keywords.pop("total_steps"), **keywords
        )
        # One model is averaged, so every client learns values in the same units.
        learner.normalization, learner.is_pretrained = self.normalization, self.is_pretrained
        learner.settings = replace(self.settings, federation=None)
        learner.buffers_on_device = math.ceil(len(self.client_envs) / self.ranks.size)
        self._open_envs.callback(learner.teardown, "fit")
        return learner

    def fewest_steps_per_rollout(self) -> int:
        return self.settings.rollout_steps * sum(env.num_envs for env in self.client_envs)

    @property
    def training_envs(self) -> TrainingEnvs:
        clients = self.server.clients if self.server else []
        collectors = [one for client in clients for one in client.learner.collectors]
        spares = [one for client in clients for one in client.learner.spare_envs]
        return TrainingEnvs(collectors, spares)

    def collect(self) -> Any:
        assert self.server
        self._relay.update()
        for client in self.server.clients:
            if client.learner.env.schedule:
                client.learner.follow_env_schedule()
        return ClientRollouts([client.learner.collect() for client in self.server.clients])

    def training_step(self, batch: Any) -> None:
        assert self.server
        self._relay.update()
        for client, rollout in zip(self.server.clients, batch.rollouts, strict=True):
            client.learn(rollout)
        self.count_step()
        self.server.hold_round_if_due()
        if self.is_reporting:
            self.report(prefixed("federation", self.server.totals()))

    def take_training_statistics(self) -> dict[str, float]:
        assert self.server
        own = [client.take_episodes() for client in self.server.clients]
        return self._for_all_and_each(training_statistics, self.server.gather(own))

    def evaluate(self) -> dict[str, float]:
        """The global model on every client's env, with that client's personal layers."""
        if not self.server:  # it was loaded, and has no clients
            return super().evaluate()
        self.server.write_global_model(self)
        policy, numbers, own = copy.deepcopy(self.policy), range(self.eval_config.episodes), []
        with self.env_guard.evaluating(self):
            for client in self.server.clients:
                policy.load_state_dict(self.server.personal_layers(client), strict=False)
                seed = self.eval_config.episode_seed(self.seed, "evaluation", client.number)
                own.append(client.learner.evaluator.play(policy, seed, numbers))
        return self._for_all_and_each(evaluation_statistics, self.server.gather(own))

    def _for_all_and_each(
        self,
        summarise: Callable[[Sequence[Episode]], dict[str, float]],
        by_client: Sequence[Sequence[Episode]],
    ) -> dict[str, float]:
        metrics = summarise(self.announce(Episodes.join(by_client)))
        for number, episodes in enumerate(by_client):
            metrics |= prefixed(f"client_{number}", summarise(episodes))
        return metrics

    def config(self) -> dict[str, Any]:
        config = super().config()
        config["algorithm"]["class_path"] = to_plain(self.user_class)
        return config

    def on_train_end(self) -> None:
        super().on_train_end()
        if self.server:
            self.server.write_global_model(self)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if server := self.server:
            server.write_global_model(self)
            checkpoint["state_dict"] = self.state_dict()
            checkpoint[SECTION] = checkpoint.get(SECTION, {}) | {
                "clients": server.gather_states(),
                "personal": server.personal,
                "server": server.state_dict(),
            }
        super().on_save_checkpoint(checkpoint)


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
