"""The base of everything that acts."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.envs.actions import ActionCodec
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.spaces import space_from_plain, space_to_plain
from lightning_rl.errors import InputError
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.normalization import RangeScaler, RunningNormalizer
from lightning_rl.nn.numpy_actor import Function, numpy_network
from lightning_rl.plugins import import_object
from lightning_rl.schema import parse, to_plain

NumpyActor = Callable[[np.ndarray], np.ndarray]  # encoded observations to actions


class Policy(nn.Module):
    """Observation and state in, action and new state out: what is evaluated, saved and exported.

    The state is `state_size` numbers for each env, and is zero when an episode starts. A subclass
    hands its own constructor arguments to this one as `options`, which must be plain data, so that
    a checkpoint can rebuild it.
    """

    state_size: int = 0
    expects_mask: bool = False  # it was trained with action masks
    byte_scale: Tensor | None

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
        self.normalizer = RunningNormalizer(size) if network.normalize_observations else None
        self.scaler = RangeScaler(network.input_range, size) if network.input_range else None
        scale = torch.ones(size)
        for part in self.observations.parts:
            scale[part.columns] = 1 / 255 if part.is_bytes else 1
        self.register_buffer("byte_scale", scale if scale.min() < 1 else None, persistent=False)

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
        """`forward`, as a collector calls it."""
        return self(observation, state, mask, generator)

    def numpy_actor(
        self, steps: int, num_envs: int, generator: torch.Generator
    ) -> NumpyActor | None:
        """A faster way to explore for the next `steps` steps with no mask, if there is one."""
        return None

    def in_numpy(self, layers: Iterable[nn.Module]) -> Function | None:
        """`prepare` and then `layers`, for NumPy observations, if all have a NumPy form."""
        if self.scaler is not None or self.byte_scale is not None:
            return None
        first = [] if self.normalizer is None else [self.normalizer]
        return numpy_network([*first, *layers])

    def initial_state(self, num_envs: int) -> Tensor:
        return torch.zeros(num_envs, self.state_size, device=self.device)

    @property
    def device(self) -> torch.device:
        return next((parameter.device for parameter in self.parameters()), torch.device("cpu"))

    def flatten(self, observation: Tensor) -> Tensor:
        """Encoded observations with any leading axes, as floats `[..., observations.size]`."""
        return observation.flatten(-len(self.observations.shape)).float()

    def prepare(self, observation: Tensor) -> Tensor:
        """What the network reads: flat, and scaled as configured, or else bytes in [0, 1]."""
        x = self.flatten(observation)
        if self.normalizer is not None:
            return self.normalizer(x)
        if self.scaler is not None:
            return self.scaler(x)
        return x if self.byte_scale is None else x * self.byte_scale

    def blueprint(self) -> dict[str, Any]:
        """Plain data from which `from_blueprint` builds a policy that takes this one's weights."""
        return {
            "class_path": to_plain(type(self)),
            "observation_space": space_to_plain(self.observations.space),
            "action_space": space_to_plain(self.actions.space),
            "network": to_plain(self.network),
            "options": to_plain(self.options),
            "expects_mask": self.expects_mask,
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
        return policy
