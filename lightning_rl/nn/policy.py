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
from lightning_rl.nn.modes import evaluating
from lightning_rl.nn.normalization import (
    RangeScaler,
    RunningNormalizer,
    byte_scale,
    observation_normalizer,
)
from lightning_rl.nn.precision import full_precision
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
    expects_mask: bool = False  # it was trained with action masks
    weight_bits: int | None = None  # its weights have been rounded to so many
    byte_scale: Tensor | None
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
        size = self.observations.size
        self.normalizer = observation_normalizer(self.observations, network)
        self.scaler = RangeScaler(network.input_range, size) if network.input_range else None
        self.register_buffer("byte_scale", byte_scale(self.observations), persistent=False)
        critic_space = options.get("critic_space")
        self.critic_input = CriticInput(critic_space, network) if critic_space else None
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def normalizers(self) -> dict[str, RunningNormalizer]:
        """Those that it has, by the field of a rollout that each reads."""
        critic = None if self.critic_input is None else self.critic_input.normalizer
        both = {"observation": self.normalizer, "critic_observation": critic}
        return {field: normalizer for field, normalizer in both.items() if normalizer is not None}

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
        """Actions `[env, actions.size]` and the new state, for encoded observations `[env, ...]`.

        Explores by drawing from `generator`, and is greedy without it. `mask`, `[env, dimension,
        choice]`, is True for the actions allowed.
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
        return self._like.new_zeros(num_envs, self.state_size)

    @property
    def device(self) -> torch.device:
        return next((parameter.device for parameter in self.parameters()), torch.device("cpu"))

    def flatten(self, observation: Tensor) -> Tensor:
        """Encoded observations with any leading axes, as floats `[..., observations.size]`."""
        return full_precision(observation.flatten(-len(self.observations.shape)))

    def prepare(self, observation: Tensor) -> Tensor:
        """What the network reads: flat, and scaled as configured, or else bytes in [0, 1]."""
        x = self.flatten(observation)
        if self.normalizer is not None:
            x = self.normalizer(x)
        elif self.scaler is not None:
            x = self.scaler(x)
        elif self.byte_scale is not None:
            x = x * self.byte_scale
        return x.to(self._like.dtype)

    def blueprint(self) -> dict[str, Any]:
        """Plain data from which `from_blueprint` builds a policy that takes this one's weights."""
        return {
            "class_path": to_plain(type(self)),
            "observation_space": space_to_plain(self.observations.space),
            "action_space": space_to_plain(self.actions.space),
            "network": to_plain(self.network),
            "options": to_plain(self.options),
            "expects_mask": self.expects_mask,
            "weight_bits": self.weight_bits,
        }

    @staticmethod
    def from_blueprint(blueprint: dict[str, Any]) -> "Policy":
        policy_class = import_object(blueprint["class_path"])
        if not (isinstance(policy_class, type) and issubclass(policy_class, Policy)):
            raise InputError(f"'{blueprint['class_path']}' is not a Policy")
        with torch.random.fork_rng(devices=[]):  # initial weights must not use the caller's stream
            policy = policy_class(
                space_from_plain(blueprint["observation_space"]),
                space_from_plain(blueprint["action_space"]),
                parse(NetworkConfig, blueprint["network"], "network"),
                **blueprint["options"],
            )
        policy.expects_mask = blueprint.get("expects_mask", False)
        policy.weight_bits = blueprint.get("weight_bits")
        return policy
