"""The actors and critics of SAC, TD3 and TQC. Actions span [-1, 1] in each dimension."""

from functools import partial
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.errors import InputError, SettingError
from lightning_rl.functional.squashing import squashed_gaussian
from lightning_rl.nn.bodies import build_body, check_is_stateless, dense_body, with_readout
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.encoders import build_encoder
from lightning_rl.nn.linear_layers import EnsembleLinear
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.precision import full_precision

_LOG_SIGMA_RANGE = (-20.0, 2.0)


class SquashedPolicy(Policy):
    """An actor whose actions are squashed by tanh, with an ensemble of Q critics.

    Args:
        observation_space: The observation space of one env.
        action_space: The action space of one env.
        network: The `network` section.
        critics: The number of critics.
        **options: A subclass's own options, and `critic_space`.
    """

    outputs_per_action: ClassVar[int] = 1

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        network: NetworkConfig,
        critics: int = 2,
        **options: Any,
    ) -> None:
        super().__init__(observation_space, action_space, network, critics=critics, **options)
        if self.actions.choices is not None:
            raise InputError(
                f"sac, td3, tqc and xqc need a Box of actions, not {action_space}; use dqn or ppo"
            )
        if not self.actions.is_bounded:
            raise InputError(
                f"sac, td3, tqc and xqc need finite bounds on every action, and {action_space} "
                "lacks some; set env.action_bounds=[-1,1] or the like, or use ppo"
            )
        if network.shared:
            key = "network.shared"
            raise SettingError(key, f"{key}=true is for a2c and ppo, not for sac or td3")
        self.actor = self.make_actor(self.outputs_per_action * self.actions.size)
        if self.critic_input is None:
            self.critics = self.make_critics(self.observations, network)
        else:
            self.critics = self.make_critics(self.critic_input.codec, self.critic_input.network)

    def make_actor(self, outputs: int) -> nn.Sequential:
        """Build the layers from prepared observations to `outputs` numbers."""
        network = self.network
        encoder, size = build_encoder(self.observations, network)
        body = build_body(size, network.hidden, network, outputs)
        stack = with_readout(body, outputs, 0.01, network)
        check_is_stateless(stack.layers, network)
        return nn.Sequential(*encoder, *stack.layers)

    def make_critics(self, codec: ObservationCodec, network: NetworkConfig) -> nn.Module:
        """Build the critics. Override this to change their architecture.

        Args:
            codec: The codec of the observations that the critics read.
            network: The config of their layers.

        Returns:
            A module that maps prepared observations and actions to values `[member, batch]`.
        """
        return Critics(codec, self.actions.size, network, self.options["critics"])

    def acting_layers(self) -> list[nn.Module]:
        return list(self.actor)

    def critic_part(self) -> nn.Module:
        return self.critics

    def critic_features(self, x: Tensor, critic_observation: Tensor | None) -> Tensor:
        """Select the critics' input.

        Args:
            x: The actor's prepared observations, `[batch, size]`.
            critic_observation: The critic's own encoded observations, if it has a `critic_space`.

        Returns:
            The prepared `critic_observation` if the critics have one, and otherwise `x`.
        """
        return x if self.critic_input is None else self.critic_input(critic_observation)

    def value(
        self, observation: Tensor, state: Tensor, critic_observation: Tensor | None = None
    ) -> Tensor:
        """Estimate the value of the greedy action.

        Args:
            observation: Encoded observations, `[env, ...]`.
            state: The hidden state, `[env, state_size]`.
            critic_observation: The critic's own encoded observations, if it has a `critic_space`.

        Returns:
            The minimum over the critics, or for quantile critics their mean, `[env]`.
        """
        x = self.critic_features(self.prepare(observation), critic_observation)
        return self._combine_critics(self.critics(x, self(observation, state)[0]))

    def _combine_critics(self, values: Tensor) -> Tensor:
        return values.amin(0)


class SquashedGaussianPolicy(SquashedPolicy):
    """SAC's policy: the tanh of a Gaussian whose mean and sigma depend on the observation."""

    is_stochastic = True
    outputs_per_action = 2

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        x = self.prepare(observation)
        if generator is None:
            return full_precision(self.actor(x)[..., : self.actions.size]).tanh(), state
        noise = torch.randn(x.shape[0], self.actions.size, generator=generator, device=x.device)
        return self.sample(x, noise)[0], state

    def sample(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Sample actions by reparameterisation, with gradients.

        Args:
            x: Prepared observations, `[batch, size]`.
            noise: Standard normal samples, `[batch, dimension]`.

        Returns:
            The actions, `[batch, dimension]`, and their log-densities, `[batch]`.
        """
        return self.squash(self.actor(x), noise)

    def squash(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Do the same as `sample`, from the actor's `outputs`, `[batch, 2 * dimension]`."""
        mean, log_sigma = full_precision(outputs).chunk(2, -1)
        return squashed_gaussian(mean, log_sigma.clamp(*_LOG_SIGMA_RANGE), noise)


class QuantileCriticPolicy(SquashedGaussianPolicy):
    """TQC's policy. The option `quantiles` is the number that each critic predicts."""

    def make_critics(self, codec: ObservationCodec, network: NetworkConfig) -> "Critics":
        members, quantiles = self.options["critics"], self.options["quantiles"]
        return QuantileCritics(codec, self.actions.size, network, members, quantiles)

    def _combine_critics(self, values: Tensor) -> Tensor:
        return values.mean((0, 1))


class DeterministicPolicy(SquashedPolicy):
    """TD3's policy. It explores with Gaussian noise, whose scale is the option `sigma`."""

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        action = full_precision(self.actor(self.prepare(observation))).tanh()
        if generator is not None:
            noise = torch.empty_like(action).normal_(generator=generator)
            action = action.add(noise, alpha=self.options["sigma"]).clamp(-1, 1)
        return action, state


class Critics(nn.Module):
    """Dense Q networks, run as one batched operation. They share only their encoder.

    Args:
        observations: The codec of the observations that they read.
        actions: The number of action dimensions.
        config: The `network` section.
        members: The number of critics.
        outputs: The number of outputs of each.
    """

    def __init__(
        self,
        observations: ObservationCodec,
        actions: int,
        config: NetworkConfig,
        members: int,
        outputs: int = 1,
    ) -> None:
        super().__init__()
        if config.is_spiking and config.dense_critic is False:
            key = "network.dense_critic"
            raise SettingError(key, f"{key} cannot be false: sac and td3 have dense critics")
        encoder, size = build_encoder(observations, config)
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        body = dense_body(partial(EnsembleLinear, members), size + actions, hidden, config)
        self.encoder = nn.Sequential(*encoder)
        self.members = nn.Sequential(*body.layers, EnsembleLinear(members, body.size, outputs))

    def forward(self, x: Tensor, action: Tensor) -> Tensor:
        """Compute each critic's action value.

        Args:
            x: Prepared observations, `[batch, size]`.
            action: Actions, `[batch, dimension]`.

        Returns:
            The values, `[member, batch]`.
        """
        inputs = torch.cat([self.encoder(x), action.to(x.dtype)], -1)
        return full_precision(self.members(inputs).squeeze(-1))


class QuantileCritics(Critics):
    """`Critics` whose `outputs` are quantiles of the return."""

    def forward(self, x: Tensor, action: Tensor) -> Tensor:
        """Compute quantiles, `[quantile, member, batch]`, from the arguments of `Critics`."""
        return torch.atleast_3d(super().forward(x, action)).permute(2, 0, 1).contiguous()
