"""Returns and advantages."""

import torch
from torch import Tensor

from lightning_rl.functional.shapes import check_same_shape


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Compute the bootstrapped return `reward + discount * next_value`.

    Args:
        reward: The one-step or n-step reward, `[...]`.
        discount: `gamma**n`, or zero after termination, `[...]`. It is not zero after truncation,
            because the episode could have continued.
        next_value: The value of the observation after those steps, `[...]`.

    Returns:
        The target, `[...]`.

    Raises:
        ValueError: If the three shapes differ. They are never broadcast.
    """
    check_same_shape(reward, discount, next_value)
    return torch.addcmul(reward, discount, next_value)


def generalized_advantages(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Compute generalised advantage estimates (Schulman et al., 2016).

    A truncated episode bootstraps from `next_value`, and a terminated one does not. The trace
    stops at both. All tensors may have a further last axis, of objectives or agents.

    Args:
        reward: The reward of each step, `[time, env]`.
        value: The value of each step's observation, `[time, env]`.
        next_value: The value of the observation that each step led to, `[time, env]`. At the end
            of an episode this is its final observation, not the first of the next episode.
        terminated: True where the episode reached a terminal state, `[time, env]`.
        truncated: True where the episode was stopped early, as by a time limit, `[time, env]`.
        gamma: The discount.
        gae_lambda: The trace decay: 0 gives one-step TD errors, and 1 Monte Carlo advantages.

    Returns:
        The advantages, `[time, env]`. Add `value` to get the critic's targets.
    """
    check_same_shape(reward, value, terminated, truncated)
    discount = gamma * (~terminated).to(value.dtype)
    error = td_target(reward, discount, next_value) - value
    return _discounted_sums(error, gae_lambda * discount * ~truncated)


def _discounted_sums(terms: Tensor, decay: Tensor) -> Tensor:
    """Solve `y[t] = terms[t] + decay[t] * y[t+1]`, in `log2(time)` passes.

    After each pass, `terms[t]` sums twice as many steps, and `decay[t]` is the decay over them.
    """
    span, decay = 1, decay[:-1]
    while span < len(terms):
        terms = torch.cat([torch.addcmul(terms[:-span], decay, terms[span:]), terms[-span:]])
        span, decay = 2 * span, decay[:-span] * decay[span:]
    return terms


def lambda_returns(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    trace_decay: float,
) -> Tensor:
    """Compute `y[t] = reward[t] + gamma * (lambda * y[t+1] + (1 - lambda) * next_value[t])`.

    With the best action's value as `next_value`, this is Q(lambda) (Peng and Williams, 1996).
    After truncation, and in the last row, `next_value[t]` takes the place of `y[t+1]`.

    Args:
        reward: The reward of each step, `[time, env]`.
        next_value: The value of the observation that each step led to, `[time, env]`.
        terminated: True where the episode reached a terminal state, `[time, env]`.
        truncated: True where the episode was stopped early, as by a time limit, `[time, env]`.
        gamma: The discount.
        trace_decay: `lambda`, between 0 and 1.

    Returns:
        The returns `y`, `[time, env]`.
    """
    check_same_shape(reward, next_value, terminated, truncated)
    discount = gamma * (~terminated).to(next_value.dtype)
    trace = trace_decay * (~truncated).to(next_value.dtype)
    returns = [td_target(reward[-1], discount[-1], next_value[-1])]
    for t in reversed(range(len(reward) - 1)):
        returns.append(td_target(reward[t], discount[t], next_value[t].lerp(returns[-1], trace[t])))
    return torch.stack(returns[::-1])


def episode_weights(counted: Tensor, per_episode: bool) -> Tensor:
    """Weight the steps of padded whole episodes for a weighted mean.

    Args:
        counted: True for real steps and False for padding, `[time, env]`, one episode per column.
        per_episode: If true, each episode's weights sum to one. Otherwise each step has weight one.

    Returns:
        The weights, `[time, env]`, zero for padding.
    """
    weight = counted.float()
    return weight / weight.sum(0).clamp(min=1) if per_episode else weight
