"""Spiking policies with random weights, on CartPole's spaces, and checkpoints of them."""

from pathlib import Path

import gymnasium as gym
import torch

from lightning_rl.data.checkpoint import policy_checkpoint, write_checkpoint
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.schema import parse, to_plain

ORDER_ONE = {"low": 0, "high": [1, 1, 0.1, 1]}


def random_policy(env="CartPole-v1", options=None, **network):
    """Spiking unless `kind` says otherwise. Leaks and readouts differ from their initial values."""
    torch.manual_seed(0)
    env = gym.make(env)
    config = parse(NetworkConfig, {"kind": "spiking", **network}, "network")
    policy = ActorCriticPolicy(env.observation_space, env.action_space, config, **(options or {}))
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    return policy.eval()


def saved(policy, env="CartPole-v1", path="agent.ckpt"):
    config = {"algorithm": {"name": "a2c"}, "env": {"id": env}, "network": to_plain(policy.network)}
    write_checkpoint(policy_checkpoint(policy, config), Path(path))
    return Path(path)


@torch.no_grad()
def outputs_on(policy, observations):
    """What the actor's head reads at each step of `[time, env, ...]` observations."""
    state, outputs = policy.initial_state(observations.shape[1]), []
    for observation in observations:
        output, state = policy.actor_outputs(observation, state)
        outputs.append(output)
    return torch.stack(outputs)
