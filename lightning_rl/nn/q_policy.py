"""Policies that act on action values."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from lightning_rl.errors import InputError
from lightning_rl.functional.q_learning import best_actions
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.one_hot import POSITION, OneHotLinear, hot_position, is_one_hot
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.q_network import QNetwork


class QPolicy(Policy):
    """Takes the best choice in each dimension; exploring, a random one `epsilon` of the time.

    With a `prior_scale`, each member's values have those of a frozen random network added to them
    (Osband et al., 2018). With `one_hot`, an observation may also be given as its position.
    With the option `quantiles`, it has so many quantiles of each return, and acts on their mean.
    A subclass's own `options` are in `self.options` by the time that `action_choices` and
    `value_shape` are called.
    """

    exists: Tensor | None
    _chance: float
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
        common: Any = {"members": members, "one_hot": one_hot}
        layers: Any = {"dueling": dueling, "noisy_sigma": noisy_sigma, **common}
        options |= {"epsilon": epsilon, "prior_scale": prior_scale, **layers}
        super().__init__(observation_space, action_space, network, **options)
        self.register_buffer("_epsilon", torch.zeros(()), persistent=False)
        self.epsilon, self.prior_scale, self.one_hot = epsilon, prior_scale, one_hot
        self.choices = self.action_choices()
        exists = torch.arange(max(self.choices)) < torch.tensor(self.choices).unsqueeze(1)
        self.register_buffer("exists", None if exists.all() else exists, persistent=False)
        self.q = QNetwork(self.observations, network, self.value_shape(), **layers)
        self.prior: QNetwork | None = None
        if prior_scale:
            prior = QNetwork(self.observations, network, self.value_shape(), **common)
            self.prior = prior.requires_grad_(False)
            self.q.zero_biases()
            prior.zero_biases()
            for layer in prior.modules():
                if isinstance(layer, OneHotLinear):  # one input is hot, however many there are
                    nn.init.normal_(layer.weight)

    @property
    def epsilon(self) -> float:
        return self._chance

    @epsilon.setter
    def epsilon(self, chance: float) -> None:
        vars(self).update(_chance=chance, _explores=chance > 0)  # a module is slow to assign to
        self._epsilon.fill_(chance)

    def action_choices(self) -> tuple[int, ...]:
        """How many choices each action dimension has."""
        if self.actions.choices is None:
            raise InputError(
                f"dqn needs discrete actions, not {self.actions.space}; use sac, td3, ppo or "
                "branching_dqn"
            )
        return self.actions.choices

    def value_shape(self) -> tuple[int, ...]:
        shape = (len(self.choices), max(self.choices))
        return (self.options["quantiles"], *shape) if "quantiles" in self.options else shape

    def to_action(self, choice: Tensor) -> Tensor:
        """The action that the policy gives, and replay keeps, for choices `[..., dimension]`."""
        return choice

    def to_choice(self, action: Tensor) -> Tensor:
        """The inverse of `to_action`."""
        return action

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
        """Q for encoded observations, `[member, batch, dimension, choice]`."""
        outputs = self._outputs(observation, generator)
        return outputs.mean(2) if "quantiles" in self.options else outputs

    def quantiles(self, observation: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The quantiles whose mean is `values`, `[quantile, member, batch, dimension, choice]`."""
        if "quantiles" not in self.options:
            raise InputError("this policy was trained without algorithm.quantiles")
        return self._outputs(observation, generator).movedim(2, 0)

    def _outputs(self, observation: Tensor, generator: torch.Generator | None) -> Tensor:
        x = self.prepare(observation)
        values = self.q(x, generator)
        return values if self.prior is None else values.add(self.prior(x), alpha=self.prior_scale)

    def acting_layers(self) -> list[nn.Module]:
        """A dueling network's state value is not among them, as it changes no choice."""
        return [*self.q.encoder, *self.q.body, self.q.readout]

    def allowed(self, mask: Tensor | None) -> Tensor | None:
        """An env's action mask, or else the choices that exist; None if every one is allowed."""
        return self.exists if mask is None else mask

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
            draws = torch.rand(shape, generator=generator, device=generator.device)
            guess = best_actions(draws[..., 1:], allowed)
            choice = torch.where(draws[..., 0] < self._epsilon, guess, choice)
        return self.to_action(choice), state

    def choose(
        self,
        values: Tensor,
        state: Tensor,
        allowed: Tensor | None,
        generator: torch.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        """Choices `[env, dimension]` before epsilon has its say, and the new state."""
        return best_actions(values.mean(0) if values.shape[0] > 1 else values[0], allowed), state


class OptimisticQPolicy(QPolicy):
    """Explores by the highest of its members' values. Its greedy action follows their mean."""

    def choose(
        self,
        values: Tensor,
        state: Tensor,
        allowed: Tensor | None,
        generator: torch.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        return best_actions(values.mean(0) if generator is None else values.amax(0), allowed), state


class SampledQPolicy(QPolicy):
    """Explores by following one member for a whole episode. Its greedy action follows their mean.

    The state is that member's number, counted from one.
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
        drawn = torch.empty_like(state).random_(1, len(values) + 1, generator=generator)
        state = torch.where(state > 0, state, drawn)
        envs = torch.arange(len(state), device=state.device)
        return best_actions(values[state[:, 0].long() - 1, envs], allowed), state
