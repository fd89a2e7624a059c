"""The policy that A2C and PPO train."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import SettingError
from lightning_rl.nn.bodies import Body, build_body, with_readout
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.critic_input import CriticInput
from lightning_rl.nn.distributions import CategoricalHead, GaussianHead, Head
from lightning_rl.nn.encoders import build_encoder, image_parts
from lightning_rl.nn.normalization import RunningNormalizer
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.precision import full_precision
from lightning_rl.nn.spiking.config import ReadoutConfig
from lightning_rl.nn.stack import Stack


class Scores(NamedTuple):
    """What the policy now makes of stored steps; each field has one value a step."""

    log_prob: Tensor
    entropy: Tensor
    value: Tensor


class ActorCriticPolicy(Policy):
    """A shared trunk, which may be empty, feeding an actor and a critic.

    With several `objectives`, values have a last axis of them. With `normalize_values`, the critic
    learns standardised values: `score` gives those, and `value` gives them in the rewards' units.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        network: NetworkConfig,
        sigma: float | Literal["learned", "state"] = "learned",
        initial_sigma: float = 1.0,
        tanh_mean: bool = False,
        critic_space: dict[str, Any] | None = None,
        objectives: int = 1,
        normalize_values: bool = False,
    ) -> None:
        gaussian = {"sigma": sigma, "initial_sigma": initial_sigma, "tanh_mean": tanh_mean}
        own: dict[str, Any] = {"critic_space": critic_space} if critic_space else {}
        own |= {"objectives": objectives} if objectives > 1 else {}
        own |= {"normalize_values": True} if normalize_values else {}
        super().__init__(observation_space, action_space, network, **gaussian, **own)
        self.value_normalizer = RunningNormalizer(objectives) if normalize_values else None
        choices = self.actions.choices
        self.head: Head = (
            CategoricalHead(choices)
            if choices
            else GaussianHead(self.actions.size, sigma, initial_sigma, tanh_mean)
        )
        has_images = bool(image_parts(self.observations, network))
        shared, own_input = network.shared, self.critic_input
        if shared is None:
            is_set_apart = network.critic_hidden is not None or network.dense_critic or own_input
            shared = has_images and not is_set_apart
        if shared:
            trunk = self._features(network, self.observations, self.head.size + objectives)
            critic_network = network
            actor = critic = Body([], trunk.size)
        else:
            trunk, actor = Body([], 0), self._features(network, self.observations, self.head.size)
            critic_network = _separate_critic(network, own_input)
            codec = own_input.codec if own_input else self.observations
            critic = self._features(critic_network, codec, objectives)
        self.trunk = Stack(trunk.layers)
        # Small first outputs start the policy near uniform, or near a mean of zero.
        self.actor = with_readout(actor, self.head.size, 0.01, network)
        self.critic = with_readout(critic, objectives, 1.0, critic_network, self.head.size * shared)
        self._state_sizes = [self.trunk.state_size, self.actor.state_size, self.critic.state_size]
        self.state_size = sum(self._state_sizes)
        if own_input and self.critic.state_size:  # acting would have to show it every step
            key = "network.class_path" if network.class_path else "network.dense_critic"
            raise SettingError(
                key,
                f"{key} gives the critic a memory, which one with its own observation cannot have",
            )

    def _features(self, network: NetworkConfig, codec: ObservationCodec, outputs: int) -> Body:
        encoder, size = build_encoder(codec, network)
        body = build_body(size, network.hidden, network, outputs)
        return Body(encoder + body.layers, body.size)

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        outputs, state = self.actor_outputs(observation, state)
        return self.head.act(outputs, mask, generator), state

    def actor_outputs(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of the networks: what the head reads, and the new state."""
        trunk_state, actor_state, critic_state = self._split(state)
        features, trunk_state = self.trunk(self.prepare(observation), trunk_state)
        outputs, actor_state = self.actor(features, actor_state)
        if self._state_sizes[2]:  # a critic with a memory has to see every step too
            _, critic_state = self.critic(features, critic_state)
        if self.state_size:
            state = torch.cat([trunk_state, actor_state, critic_state], -1)
        return outputs, state

    def value(
        self, observation: Tensor, state: Tensor, critic_observation: Tensor | None = None
    ) -> Tensor:
        """The critic's estimate, `[env]`. The state does not advance."""
        trunk_state, _, critic_state = self._split(state)
        if self.critic_input is None:
            features, _ = self.trunk(self.prepare(observation), trunk_state)
        else:
            features = self.critic_input(critic_observation)
        value = full_precision(self.critic(features, critic_state)[0].squeeze(-1))
        return value if self.value_normalizer is None else self.value_normalizer.restore(value)

    def score(
        self,
        observation: Tensor,
        action: Tensor,
        mask: Tensor | None,
        state: Tensor,
        starts: Tensor,
        critic_observation: Tensor | None = None,
    ) -> Scores:
        """Replay stored steps `[time, env, ...]`, from the `state` before the first of them.

        A policy with no memory takes steps in any shape.
        """
        trunk_state, actor_state, critic_state = self._split(state)
        features = self.trunk.unroll(self.prepare(observation), trunk_state, starts)
        outputs = self.actor.unroll(features, actor_state, starts)
        if self.critic_input is not None:
            features = self.critic_input(critic_observation)
        value = full_precision(self.critic.unroll(features, critic_state, starts).squeeze(-1))
        return Scores(*self.head.score(outputs, mask, action), value)

    def acting_layers(self) -> list[nn.Module]:
        return [*self.trunk.layers, *self.actor.layers]

    def critic_part(self) -> nn.Module:
        return self.critic

    def actor_parameters(self) -> list[nn.Parameter]:
        """Every trainable parameter that the critic does not have to itself."""
        parts = (self.trunk, self.actor, self.head)
        return [p for part in parts for p in part.parameters() if p.requires_grad]

    def critic_parameters(self) -> list[nn.Parameter]:
        return [p for p in self.critic.parameters() if p.requires_grad]

    def _split(self, state: Tensor) -> tuple[Tensor, ...]:
        return state.split(self._state_sizes, -1) if self.state_size else (state, state, state)


def _separate_critic(network: NetworkConfig, own_input: CriticInput | None) -> NetworkConfig:
    """The network of a critic that shares no layers with the actor."""
    network, dense = own_input.network if own_input else network, network.dense_critic
    if dense is None:
        dense = network.kind == "spiking" or own_input is not None
    if dense:
        network = replace(network, kind="mlp", readout=ReadoutConfig())
    if network.critic_hidden is None:
        return network
    return replace(
        network, hidden=network.critic_hidden, kind=network.kind if network.critic_hidden else "mlp"
    )
