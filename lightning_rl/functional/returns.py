"""Returns and advantages."""

import torch
from torch import Tensor

from lightning_rl.functional.shapes import check_same_shape


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """One-step bootstrapped return; the three arguments have one shape.

    Termination makes `discount` zero. Truncation does not, as the episode could have gone on.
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
    """GAE (Schulman et al., 2016); all tensors are `[time, env]`.

    `next_value` is the value of the true next observation, so a truncated episode bootstraps from
    where it was cut. Either kind of ending stops the trace.
    """
    check_same_shape(reward, value, terminated, truncated)
    discount = gamma * (~terminated).to(value.dtype)
    error = td_target(reward, discount, next_value) - value
    trace = gae_lambda * discount * ~truncated
    advantages = list(error.unbind())
    for t, decay in reversed(list(enumerate(trace[:-1].unbind()))):
        advantages[t] = torch.addcmul(advantages[t], decay, advantages[t + 1])
    return torch.stack(advantages)


def lambda_returns(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    trace_decay: float,
) -> Tensor:
    """`y[t] = r[t] + gamma * (lambda * y[t+1] + (1 - lambda) * next_value[t])`, `[time, env]`.

    With the best action's value as `next_value`, this is Q(lambda) (Peng and Williams, 1996).
    After a time limit, and in the last row, there is no `y[t+1]` and `next_value` stands in for it.
    """
    check_same_shape(reward, next_value, terminated, truncated)
    discount = gamma * (~terminated).to(next_value.dtype)
    trace = trace_decay * (~truncated).to(next_value.dtype)
    returns = [td_target(reward[-1], discount[-1], next_value[-1])]
    for t in reversed(range(len(reward) - 1)):
        returns.append(td_target(reward[t], discount[t], next_value[t].lerp(returns[-1], trace[t])))
    return torch.stack(returns[::-1])


def episode_weights(counted: Tensor, per_episode: bool) -> Tensor:
    """How much each step of whole episodes, `[time, env]`, counts in a weighted mean.

    Steps count alike, or with `per_episode` they share a weight of one for each episode.
    """
    weight = counted.float()
    return weight / weight.sum(0).clamp(min=1) if per_episode else weight
