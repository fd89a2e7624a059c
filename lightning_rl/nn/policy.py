"""The base of everything that acts."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.spaces import space_from_plain, space_to_plain
from lightning_rl.errors import InputError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.critic_input import CriticInput
from lightning_rl.nn.encoders import resolve_cnn_layer_norm
from lightning_rl.nn.modes import evaluating
from lightning_rl.nn.normalization import (
    Normalizer,
    RangeScaler,
    byte_scale,
    observation_normalizer,
    scale_observations,
)
from lightning_rl.nn.precision import full_precision
from lightning_rl.nn.spiking.neurons import check_kernels
from lightning_rl.nn.spiking.rates import AuxiliaryLoss, FiringRatePenalty
from lightning_rl.plugins import import_object
from lightning_rl.schema import parse, to_plain


class Policy(nn.Module):
    """Observation and state in, action and new state out: what is evaluated, saved and exported.

    The state is `state_size` numbers for each env, and is zero when an episode starts. A subclass
    hands its own constructor arguments to this one as `options`, which must be plain data, so that
    a checkpoint can rebuild it. The option `critic_space` makes a `critic_input`, which acting
    never uses.
    """

    state_size: int = 0
    is_stochastic: bool = False  # it learns a distribution, so sampling is more than exploration
    acts_greedily: bool | None  # the mode of its last evaluation, if it has had one
    expects_mask: bool = False  # it was trained with action masks
    weight_bits: int | None = None  # its weights have been rounded to so many
    byte_scale: Tensor | None
    _firing: FiringRatePenalty | None = None
    _like: Tensor  # empty; it follows the weights to their device and type

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        network: NetworkConfig,
        **options: Any,
    ) -> None:
        super().__init__()
        self.observations = ObservationCodec(observation_space)
        self.actions = ActionCodec.of(action_space)
        self.network = network
        self.options = options
        self.acts_greedily = None
        size = self.observations.size
        self.normalizer = observation_normalizer(self.observations, network)
        self.scaler = RangeScaler(network.input_range, size) if network.input_range else None
        self.register_buffer("byte_scale", byte_scale(self.observations), persistent=False)
        critic_space = options.get("critic_space")
        self.critic_input = CriticInput(critic_space, network) if critic_space else None
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def normalizers(self) -> dict[str, Normalizer]:
        """Its observation normalisers, by the field of a `Rollout` that each reads."""
        critic = None if self.critic_input is None else self.critic_input.normalizer
        both = {"observation": self.normalizer, "critic_observation": critic}
        return {field: normalizer for field, normalizer in both.items() if normalizer is not None}

    @property
    def observation_bytes(self) -> int:
        """The size of all that it reads about one state, the critic's observation included."""
        codecs = [self.observations, *([self.critic_input.codec] if self.critic_input else [])]
        return sum(codec.size * codec.dtype().itemsize for codec in codecs)

    @property
    def is_greedy_by_default(self) -> bool:
        """True unless it was last scored with sampling."""
        return self.acts_greedily is not False

    def prepare_for_training(self) -> None:
        """Start recording what `auxiliary_losses` needs. Called once it is on its device."""
        check_kernels(self)
        self._firing = FiringRatePenalty.of(self, self.critic_part(), self.network)

    def weigh_steps(self, weight: Tensor) -> None:
        """Give each step's weight in the auxiliary losses of the next pass. By default, equal."""
        if self._firing and torch.is_grad_enabled():
            self._firing.weigh_steps(weight)

    def auxiliary_losses(self) -> list[AuxiliaryLoss]:
        """Return the terms that the last pass with gradients adds to the loss, and forget them.

        `Algorithm.gradient_step` logs and adds them, for every algorithm.
        """
        return self._firing.take() if self._firing else []

    def acting_layers(self) -> list[nn.Module]:
        """The chain from a prepared observation to the outputs that choose an action, if any."""
        return []

    def critic_part(self) -> nn.Module:
        """The layers that only training needs."""
        return nn.Module()

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Choose an action for each env.

        Args:
            observation: Encoded observations, `[env, ...]`.
            state: The hidden state, `[env, state_size]`.
            mask: True for the actions that are allowed, `[env, dimension, choice]`.
            generator: The policy explores by sampling from it, and is greedy without it.

        Returns:
            The actions, `[env, actions.size]`, and the new hidden state.
        """
        raise NotImplementedError

    def act(
        self,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`forward`, as a collector calls it: in evaluation mode."""
        with evaluating(self):
            return self(observation, state, mask, generator)

    def check_observations(self, observation: Tensor) -> None:
        """Refuse encoded observations that are in the space, and would still be misread."""

    def initial_state(self, num_envs: int) -> Tensor:
        """The hidden state at the start of an episode, `[env, state_size]`."""
        return self._like.new_zeros(num_envs, self.state_size)

    @property
    def device(self) -> torch.device:
        return next((parameter.device for parameter in self.parameters()), torch.device("cpu"))

    def flatten(self, observation: Tensor) -> Tensor:
        """Encoded observations with any leading axes, as floats `[..., observations.size]`."""
        return full_precision(observation.flatten(-len(self.observations.shape)))

    def prepare(self, observation: Tensor) -> Tensor:
        """What the network reads: flat, and scaled as configured, or else bytes in [0, 1]."""
        x = scale_observations(
            self.flatten(observation), self.normalizer or self.scaler, self.byte_scale
        )
        return x.to(self._like.dtype)

    def get_config(self) -> dict[str, Any]:
        """Plain data from which `from_config` builds a policy that takes this one's weights."""
        return {
            "class_path": to_plain(type(self)),
            "observation_space": space_to_plain(self.observations.space),
            "action_space": space_to_plain(self.actions.space),
            "network": to_plain(resolve_cnn_layer_norm(self.network, self)),
            "options": to_plain(self.options),
            "acts_greedily": self.acts_greedily,
            "expects_mask": self.expects_mask,
            "weight_bits": self.weight_bits,
        }

    @staticmethod
    def from_config(config: dict[str, Any]) -> "Policy":
        """Build an untrained policy from what `get_config` returned."""
        policy_class = import_object(config["class_path"])
        if not (isinstance(policy_class, type) and issubclass(policy_class, Policy)):
            raise InputError(f"'{config['class_path']}' is not a Policy")
        with torch.random.fork_rng(devices=[]):  # initial weights must not use the caller's stream
            policy = policy_class(
                space_from_plain(config["observation_space"]),
                space_from_plain(config["action_space"]),
                parse(NetworkConfig, config["network"], "network"),
                **config["options"],
            )
        policy.acts_greedily = config["acts_greedily"]
        policy.expects_mask = config["expects_mask"]
        policy.weight_bits = config["weight_bits"]
        return policy


def critic_options(critic_space: spaces.Space | None) -> dict[str, Any]:
    """The options that give a policy's critic an observation of its own, if the env has one."""
    return {} if critic_space is None else {"critic_space": space_to_plain(critic_space)}
