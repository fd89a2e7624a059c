"""Policies that act on action values."""

import math
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.errors import InputError
from lightning_rl.functional.q_learning import best_actions, existing_choices
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.one_hot import POSITION, OneHotLinear, hot_position, is_one_hot
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.q_network import QNetwork


class QPolicy(Policy):
    """Epsilon-greedy over action values, independently in each action dimension.

    With the option `joint`, every combination of the env's dimensions is a choice of one dimension.

    Args:
        observation_space: The observation space of one env.
        action_space: The action space of one env.
        network: The `network` section.
        epsilon: The probability of a random choice while exploring.
        dueling: Whether values are a state value plus centred advantages.
        members: The number of networks in the ensemble.
        prior_scale: The weight of a frozen random network that is added to each member's values
            (Osband et al., 2018).
        noisy_sigma: The initial noise scale of noisy layers, or None for ordinary layers.
        one_hot: Whether observations are one-hot. They may then also be given as positions.
        **options: With `quantiles=N`, the network predicts `N` quantiles of each return and the
            policy acts on their mean. A subclass's options are in `self.options` by the time that
            `action_choices` and `value_shape` are called.
    """

    algorithm_name = "dqn"  # for error messages
    exists: Tensor | None
    combinations: Tensor | None  # the env's action for each joint choice, `[choice, dimension]`
    strides: Tensor | None  # what a step in each of the env's dimensions adds to the joint choice
    _epsilon_number: float
    _explores: bool
    _epsilon: Tensor  # a tensor, so that a captured step follows its schedule

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        network: NetworkConfig,
        *,
        epsilon: float = 0.0,
        dueling: bool = False,
        members: int = 1,
        prior_scale: float = 0.0,
        noisy_sigma: float | None = None,
        one_hot: bool = False,
        **options: Any,
    ) -> None:
        common: dict[str, Any] = {"members": members, "one_hot": one_hot}
        layers = {"dueling": dueling, "noisy_sigma": noisy_sigma, **common}
        options |= {"epsilon": epsilon, "prior_scale": prior_scale, **layers}
        super().__init__(observation_space, action_space, network, **options)
        self.register_buffer("_epsilon", torch.zeros(()), persistent=False)
        self.epsilon, self.prior_scale, self.one_hot = epsilon, prior_scale, one_hot
        self.choices = self.action_choices()
        self.register_buffer("exists", existing_choices(self.choices), persistent=False)
        combinations = strides = None
        if options.get("joint"):
            sizes = self.actions.choices or ()
            combinations = torch.cartesian_prod(*map(torch.arange, sizes))
            strides = torch.tensor([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
        self.register_buffer("combinations", combinations, persistent=False)
        self.register_buffer("strides", strides, persistent=False)
        self.q = QNetwork(self.observations, network, self.value_shape(), **layers)
        self.prior: QNetwork | None = None
        if prior_scale:
            prior = QNetwork(self.observations, network, self.value_shape(), **common)
            self.prior = prior.requires_grad_(False)
            self.q.zero_biases()
            prior.zero_biases()
            for layer in prior.modules():
                if isinstance(layer, OneHotLinear):  # its effective fan-in is 1
                    nn.init.normal_(layer.weight)

    @property
    def epsilon(self) -> float:
        """The probability of a random choice while exploring."""
        return self._epsilon_number

    @epsilon.setter
    def epsilon(self, epsilon: float) -> None:
        # This is set at every step, and `nn.Module.__setattr__` is slow.
        vars(self).update(_epsilon_number=epsilon, _explores=epsilon > 0)
        self._epsilon.fill_(epsilon)

    def action_choices(self) -> tuple[int, ...]:
        """Return the number of choices in each action dimension."""
        if self.actions.choices is None:
            raise InputError(
                f"{self.algorithm_name} needs discrete actions, not {self.actions.space}; use sac, "
                "td3, ppo or branching_dqn"
            )
        choices = self.actions.choices
        return (math.prod(choices),) if self.options.get("joint") else choices

    def value_shape(self) -> tuple[int, ...]:
        """Return the shape of one member's outputs per observation: `(..., dimension, choice)`."""
        shape = (len(self.choices), max(self.choices))
        return (self.options["quantiles"], *shape) if "quantiles" in self.options else shape

    def to_action(self, choice: Tensor) -> Tensor:
        """Convert indices of choices to the actions that the policy returns and replay stores.

        Args:
            choice: Indices, `[..., dimension]`.

        Returns:
            Actions, `[..., dimension]`.
        """
        return choice if self.combinations is None else self.combinations[choice[..., 0]]

    def to_choice(self, action: Tensor) -> Tensor:
        """Convert actions `[..., dimension]` to indices of choices: the inverse of `to_action`."""
        return action if self.strides is None else (action * self.strides).sum(-1, keepdim=True)

    def check_observations(self, observation: Tensor) -> None:
        if self.one_hot and not is_one_hot(self.flatten(observation)):
            raise InputError(
                "this policy was trained with algorithm.one_hot, and reads only observations that "
                "are all zeros but for at most a single one"
            )

    def prepare(self, observation: Tensor) -> Tensor:
        if not self.one_hot:
            return super().prepare(observation)
        is_position = observation.dtype == POSITION
        return observation if is_position else hot_position(self.flatten(observation))

    def values(self, observation: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Compute action values.

        Args:
            observation: Encoded observations, `[batch, ...]`.
            generator: The source of weight noise for noisy layers. Without it, there is none.

        Returns:
            The values, `[member, batch, dimension, choice]`.
        """
        outputs = self._outputs(observation, generator)
        return outputs.mean(2) if "quantiles" in self.options else outputs

    def quantiles(self, observation: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Compute the quantiles of the return, whose mean is `values`.

        Args:
            observation: Encoded observations, `[batch, ...]`.
            generator: The source of weight noise for noisy layers. Without it, there is none.

        Returns:
            The quantiles, `[quantile, member, batch, dimension, choice]`.

        Raises:
            InputError: If the policy has no `quantiles` option.
        """
        if "quantiles" not in self.options:
            raise InputError("this policy was trained without algorithm.quantiles")
        return self._outputs(observation, generator).movedim(2, 0)

    def _outputs(self, observation: Tensor, generator: torch.Generator | None) -> Tensor:
        x = self.prepare(observation)
        values = self.q(x, generator)
        return values if self.prior is None else values.add(self.prior(x), alpha=self.prior_scale)

    def acting_layers(self) -> list[nn.Module]:
        """Return the layers that choose an action. A dueling state value changes no choice."""
        return [*self.q.encoder, *self.q.body, self.q.readout]

    def allowed(self, mask: Tensor | None) -> Tensor | None:
        """Find the choices that may be taken.

        Args:
            mask: The env's action mask, `[batch, dimension, choice]`, or None.

        Returns:
            A boolean tensor that broadcasts to that shape, or None if every choice is allowed.
        """
        if mask is None or self.combinations is None:
            return self.exists if mask is None else mask
        index = self.combinations.T.expand(*mask.shape[:-2], -1, -1)
        return mask.gather(-1, index).all(-2, keepdim=True)

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        mask: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        allowed = self.allowed(mask)
        choice, state = self.choose(self.values(observation, generator), state, allowed, generator)
        if generator is not None and self._explores:
            shape = (*choice.shape, 1 + max(self.choices))
            uniform = torch.rand(shape, generator=generator, device=generator.device)
            random_choice = best_actions(uniform[..., 1:], allowed)
            choice = torch.where(uniform[..., 0] < self._epsilon, random_choice, choice)
        return self.to_action(choice), state

    def choose(
        self,
        values: Tensor,
        state: Tensor,
        allowed: Tensor | None,
        generator: torch.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        """Choose from action values, before epsilon-greedy exploration is applied.

        Args:
            values: The result of `values`, `[member, env, dimension, choice]`.
            state: The hidden state, `[env, state_size]`.
            allowed: The result of `allowed`.
            generator: The source of randomness while exploring, and None when acting greedily.

        Returns:
            The indices of the choices, `[env, dimension]`, and the new state.
        """
        return best_actions(values.mean(0) if values.shape[0] > 1 else values[0], allowed), state


class OptimisticQPolicy(QPolicy):
    """Explores with the maximum over its members' values, and acts greedily on their mean."""

    def choose(
        self,
        values: Tensor,
        state: Tensor,
        allowed: Tensor | None,
        generator: torch.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        return best_actions(values.mean(0) if generator is None else values.amax(0), allowed), state


class SampledQPolicy(QPolicy):
    """Explores with one random member per episode, and acts greedily on the members' mean.

    The hidden state is that member's index plus one, or zero before it has been sampled.
    """

    state_size = 1

    def choose(
        self,
        values: Tensor,
        state: Tensor,
        allowed: Tensor | None,
        generator: torch.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        if generator is None:
            return super().choose(values, state, allowed, generator)
        member = torch.empty_like(state).random_(1, len(values) + 1, generator=generator)
        state = torch.where(state > 0, state, member)
        envs = torch.arange(len(state), device=state.device)
        return best_actions(values[state[:, 0].long() - 1, envs], allowed), state
