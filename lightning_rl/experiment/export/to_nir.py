"""A spiking actor in the Neuromorphic Intermediate Representation (Pedersen et al., 2024)."""

from pathlib import Path
from typing import Any

import nir
import numpy as np
import torch
from torch import Tensor

from lightning_rl.errors import InputError
from lightning_rl.files import check_output, replacing
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.distributions import GaussianHead
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.spiking.actor import SpikingActor
from lightning_rl.nn.spiking.neurons import THRESHOLD, LeakyIntegrator

# NIR's neurons live in continuous time. One Euler step of this length is one step of the policy;
# any length would do, and this is the one that snnTorch's importer assumes.
DT = 1e-4


def check_target(path: Path) -> None:
    check_output(path, ".nir")


@torch.no_grad()
def write(policy: Policy, stored_config: dict[str, Any], path: Path) -> dict[str, Any]:
    actor = SpikingActor.of(policy, "export to nir")
    _check_expressible(actor)
    policy = actor.policy
    # A Gaussian's greedy action is its mean, so any outputs for its sigma are left out.
    outputs = policy.actions.size if isinstance(policy.head, GaussianHead) else policy.head.size
    affines = [(x.weight.double(), x.bias.double()) for x in actor.synapses]
    scale, shift = _input_scaling(policy)
    weight, bias = affines[0]
    affines[0] = weight * scale, bias + weight @ shift

    nodes: list[Any] = []
    for (weight, bias), neurons in zip(affines, actor.neurons, strict=False):
        threshold = np.full(len(bias), THRESHOLD, np.float32)
        lif = nir.LIF(**_leak(neurons, len(bias)), v_threshold=threshold, v_reset=0 * threshold)
        nodes += [nir.Affine(_array(weight), _array(bias)), lif]
    nodes.append(nir.Affine(*(_array(x[:outputs]) for x in affines[-1])))
    if actor.integrator is not None:
        nodes.append(nir.LI(**_leak(actor.integrator, outputs)))
    graph = nir.NIRGraph.from_list(nodes)
    graph.metadata = _metadata(policy)
    with replacing(path) as scratch:
        nir.write(scratch, graph)
    return {"dt": DT, "nodes": [type(node).__name__ for node in graph.nodes.values()]}


def _check_expressible(actor: SpikingActor) -> None:
    spiking = actor.policy.network.spiking
    if spiking.reset != "zero":
        raise InputError(
            "NIR's LIF neuron resets to a value and cannot subtract its threshold; "
            "train with network.spiking.reset=zero"
        )
    if spiking.passes != 1:
        raise InputError(
            f"a NIR graph updates every layer once a step, and this network's hidden layers take "
            f"{spiking.passes} passes; train with network.spiking.passes=1"
        )
    if actor.encoder:
        raise InputError(
            "the encoder in front of this network's spiking layers has no form in NIR; "
            "train with network.encoder=mlp"
        )


def _input_scaling(policy: Policy) -> tuple[Tensor, Tensor]:
    """`policy.prepare` as `scale * x + shift`."""
    if (normalizer := policy.normalizer) is not None:
        scale = (normalizer.variance.double() + normalizer.epsilon).rsqrt()
        return scale, -scale * normalizer.mean
    if (scaler := policy.scaler) is not None:
        scale = 1 / scaler.span.double()
        return scale, -scale * scaler.low
    ones = torch.ones(policy.observations.size, dtype=torch.float64)
    return (ones if policy.byte_scale is None else ones * policy.byte_scale), 0 * ones


def _leak(neurons: LeakyIntegrator, count: int) -> dict[str, np.ndarray]:
    """What makes `v += dt / tau * (v_leak - v + r * I)` equal to `v = beta * v + I`."""
    logit = neurons.beta_logit.double().expand(neurons.state_size)[:count]
    r = 1 + logit.exp()  # 1 / (1 - beta)
    return {"tau": _array(DT * r), "r": _array(r), "v_leak": np.zeros(count, np.float32)}


def _metadata(policy: ActorCriticPolicy) -> dict[str, Any]:
    """What lies outside the graph: the time step, input limits, and how outputs become actions."""
    actions, head = policy.actions, policy.head
    metadata: dict[str, Any] = {"dt": DT, "action_offset": actions.offset}
    if isinstance(head, GaussianHead):
        metadata["output"] = "mean_before_tanh" if head.tanh_mean else "mean"
        metadata["action_scale"] = actions.scale
    else:
        metadata |= {"output": "logits", "action_choices": np.array(actions.choices)}
    if policy.normalizer is not None:  # it clips, which no node of NIR does
        reach = policy.normalizer.limit / _input_scaling(policy)[0]
        metadata["input_low"] = _array(policy.normalizer.mean - reach)
        metadata["input_high"] = _array(policy.normalizer.mean + reach)
    return metadata


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.float().numpy()
