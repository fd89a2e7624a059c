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
from lightning_rl.nn.distributions import make_head
from lightning_rl.nn.encoders import build_encoder, image_parts
from lightning_rl.nn.normalization import RunningNormalizer
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.precision import full_precision
from lightning_rl.nn.spiking.config import ReadoutConfig
from lightning_rl.nn.stack import Stack


class Scores(NamedTuple):
    """The current policy's evaluation of stored steps. Each field has one value per step.

    Attributes:
        log_prob: The log-probability of the stored action.
        entropy: The entropy of the action distribution.
        value: The critic's estimate, with a last axis of objectives or agents if there are any.
    """

    log_prob: Tensor
    entropy: Tensor
    value: Tensor


class ActorCriticPolicy(Policy):
    """A shared trunk, which may be empty, that feeds an actor and a critic.

    Args:
        observation_space: The observation space of one env.
        action_space: The action space of one env.
        network: The `network` section.
        sigma: The standard deviation of continuous actions; see `GaussianHead`.
        initial_sigma: The initial value of a `"learned"` sigma.
        tanh_mean: Whether the mean of continuous actions is squashed into [-1, 1].
        critic_space: The space of an observation that only the critic sees, as plain data.
        objectives: The size of the reward. Above 1, values have a last axis of objectives.
        normalize_values: Whether the critic learns standardised values. `score` then returns
            those, and `value` converts them back to the units of the reward.
    """

    is_stochastic = True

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
        options: dict[str, Any] = {"critic_space": critic_space} if critic_space else {}
        options |= {"objectives": objectives} if objectives > 1 else {}
        options |= {"normalize_values": True} if normalize_values else {}
        super().__init__(observation_space, action_space, network, **gaussian, **options)
        self.value_normalizer = RunningNormalizer(objectives) if normalize_values else None
        self.head = make_head(self.actions, sigma, initial_sigma, tanh_mean)
        has_images = bool(image_parts(self.observations, network))
        shared, critic_input = network.shared, self.critic_input
        if shared is None:
            has_separate_critic = (
                network.critic_hidden is not None or network.dense_critic or critic_input
            )
            shared = has_images and not has_separate_critic
        if shared:
            trunk = self._build_features(network, self.observations, self.head.size + objectives)
            critic_network = network
            actor = critic = Body([], trunk.size)
        else:
            trunk, actor = (
                Body([], 0),
                self._build_features(network, self.observations, self.head.size),
            )
            critic_network = _separate_critic(network, critic_input)
            codec = critic_input.codec if critic_input else self.observations
            critic = self._build_features(critic_network, codec, objectives)
        self.trunk = Stack(trunk.layers)
        # Small first outputs start the policy near uniform, or near a mean of zero.
        self.actor = with_readout(actor, self.head.size, 0.01, network)
        self.critic = with_readout(critic, objectives, 1.0, critic_network, self.head.size * shared)
        self._state_sizes = [self.trunk.state_size, self.actor.state_size, self.critic.state_size]
        self.state_size = sum(self._state_sizes)
        if critic_input and self.critic.state_size:  # acting has no critic observation to feed it
            key = "network.class_path" if network.class_path else "network.dense_critic"
            raise SettingError(
                key,
                f"{key} gives the critic a hidden state, which is not supported when the critic "
                "has its own observation",
            )

    def _build_features(
        self, network: NetworkConfig, codec: ObservationCodec, outputs: int
    ) -> Body:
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
        """Run the actor for one step.

        Args:
            observation: Encoded observations, `[env, ...]`.
            state: The hidden state, `[env, state_size]`.

        Returns:
            The outputs that `head` interprets, `[env, head.size]`, and the new state.
        """
        trunk_state, actor_state, critic_state = self._split_state(state)
        features, trunk_state = self.trunk(self.prepare(observation), trunk_state)
        outputs, actor_state = self.actor(features, actor_state)
        if self._state_sizes[2]:  # a stateful critic must see every step too
            _, critic_state = self.critic(features, critic_state)
        if self.state_size:
            state = torch.cat([trunk_state, actor_state, critic_state], -1)
        return outputs, state

    def value(
        self, observation: Tensor, state: Tensor, critic_observation: Tensor | None = None
    ) -> Tensor:
        """Estimate the value of observations, without advancing the hidden state.

        Args:
            observation: Encoded observations, `[env, ...]`.
            state: The hidden state, `[env, state_size]`.
            critic_observation: The critic's own encoded observations, if it has a `critic_space`.

        Returns:
            The values in the units of the reward, `[env]` or `[env, objective]`.
        """
        trunk_state, _, critic_state = self._split_state(state)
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
        """Evaluate stored steps under the current weights, with gradients.

        A policy with no hidden state accepts any leading axes in place of `[time, env]`.

        Args:
            observation: Encoded observations, `[time, env, ...]`.
            action: The actions that were taken, `[time, env, dimension]`.
            mask: True for the allowed actions, `[time, env, dimension, choice]`, or None.
            state: The hidden state before the first step, `[env, state_size]`.
            starts: True at the first step of an episode, `[time, env]`. The state is reset there.
            critic_observation: The critic's own encoded observations, if it has a `critic_space`.

        Returns:
            The log-probabilities, entropies and values, each `[time, env]`.
        """
        trunk_state, actor_state, critic_state = self._split_state(state)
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
        """Return the trainable parameters of the actor, including the shared trunk."""
        parts = (self.trunk, self.actor, self.head)
        return [p for part in parts for p in part.parameters() if p.requires_grad]

    def critic_parameters(self) -> list[nn.Parameter]:
        """Return the trainable parameters that only the critic uses."""
        return [p for p in self.critic.parameters() if p.requires_grad]

    def _split_state(self, state: Tensor) -> tuple[Tensor, ...]:
        return state.split(self._state_sizes, -1) if self.state_size else (state, state, state)


def _separate_critic(network: NetworkConfig, critic_input: CriticInput | None) -> NetworkConfig:
    """Return the config of a critic that shares no layers with the actor."""
    network, dense = critic_input.network if critic_input else network, network.dense_critic
    if dense is None:
        dense = network.kind == "spiking" or critic_input is not None
    if dense:
        network = replace(network, kind="mlp", readout=ReadoutConfig())
    if network.critic_hidden is None:
        return network
    return replace(
        network, hidden=network.critic_hidden, kind=network.kind if network.critic_hidden else "mlp"
    )
