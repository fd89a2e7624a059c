"""A spiking actor in the Neuromorphic Intermediate Representation (Pedersen et al., 2024)."""

import copy
from pathlib import Path
from typing import Any

import nir
import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.envs.actions import CompositeActionCodec
from lightning_rl.errors import InputError
from lightning_rl.files import atomic_write, check_output
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.distributions import GaussianHead
from lightning_rl.nn.lexicographic import LexicographicPolicy
from lightning_rl.nn.normalization import RunningNormalizer
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.q_policy import QPolicy
from lightning_rl.nn.spiking import population
from lightning_rl.nn.spiking.actor import SpikingActor
from lightning_rl.nn.spiking.neurons import THRESHOLD, LeakyIntegrator

# NIR's neurons live in continuous time. One Euler step of this length is one update of the policy's
# neurons; any length would do, and this is the one that snnTorch's importer assumes.
DT = 1e-4


def check_target(path: Path) -> None:
    check_output(path, ".nir")


@torch.no_grad()
def write(policy: Policy, path: Path) -> dict[str, Any]:
    actor = SpikingActor.of(policy, "export to nir")
    _check_expressible(actor)
    if isinstance(policy.actions, CompositeActionCodec):
        raise InputError(f"NIR cannot describe the actions {policy.actions.space}; export to ONNX")
    metadata = {"dt": DT, **_input_metadata(actor), **_output_metadata(policy)}
    if not policy.network.spiking.memory:
        metadata["passes"] = policy.network.spiking.passes
    if not policy.is_greedy_by_default:
        metadata["sample"] = 1
    if policy.weight_bits:
        metadata["weight_bits"] = policy.weight_bits

    widths = [layer.state_size for layer in actor.neurons]
    inputs = policy.observations.size * (policy.network.spiking.population_in or 1)
    affines = list(map(_as_affine, actor.synapses, [inputs, *widths]))
    if "mean" in metadata["output"]:  # the greedy action, so any outputs for a sigma are left out
        affines[-1] = tuple(x[: policy.actions.size] for x in affines[-1])
    size = policy.network.population_out
    if size:  # and so are the output populations that nothing reads
        weight, bias = affines[-1]
        widths[-1] = size * len(bias)
        affines[-2:] = tuple(x[: widths[-1]] for x in affines[-2]), (weight[:, : widths[-1]], bias)
    nodes: list[nir.NIRNode] = []
    if actor.fields is None:
        scale, shift = _input_scaling(policy)
        if policy.weight_bits:  # folding it in would take the first layer's weights off their grid
            nodes.append(nir.Affine(_array(scale.diag()), _array(shift)))
        else:
            weight, bias = affines[0]
            affines[0] = weight * scale, bias + weight @ shift
    for affine, neurons, width in zip(affines, actor.neurons, widths, strict=False):
        threshold = np.full(width, THRESHOLD, np.float32)
        lif = nir.LIF(**_leak(neurons, width), v_threshold=threshold, v_reset=0 * threshold)
        nodes += [nir.Affine(*map(_array, affine)), lif]
    nodes.append(nir.Affine(*map(_array, affines[-1])))
    if actor.integrator is not None:
        nodes.append(nir.LI(**_leak(actor.integrator, len(affines[-1][1]))))
    graph = nir.NIRGraph.from_list(nodes)
    graph.metadata = metadata
    with atomic_write(path) as scratch:
        nir.write(scratch, graph)
    return {"dt": DT, "nodes": [type(node).__name__ for node in graph.nodes.values()]}


def _check_expressible(actor: SpikingActor) -> None:
    spiking = actor.policy.network.spiking
    actor.check_has_no_prior("export to nir")
    if spiking.reset != "zero":
        raise InputError(
            "NIR's LIF neuron resets to a value and cannot subtract its threshold; "
            "train with network.spiking.reset=zero"
        )
    if spiking.memory and spiking.passes != 1:
        raise InputError(
            f"a NIR graph updates every layer once a step, and this network's hidden layers take "
            f"{spiking.passes} passes; train with network.spiking.passes=1"
        )
    if not spiking.memory and actor.integrator is not None:
        raise InputError(
            "a NIR graph is cleared as a whole, and only this network's readout has a memory; "
            "train with network.readout=linear"
        )
    if not (actor.policy.is_greedy_by_default or actor.policy.actions.choices):
        raise InputError(
            "this agent samples its actions, and a NIR graph gives only their mean; add "
            "eval.greedy=true to export that, and to evaluate for its score"
        )
    for part in actor.policy.observations.parts:
        if part.is_padded:
            raise InputError(f"NIR cannot describe {part.name}, {part.space}; export to ONNX")
    if actor.encoder:
        raise InputError(
            "the encoder in front of this network's spiking layers cannot be expressed in NIR; "
            "train with network.encoder=mlp"
        )
    if isinstance(actor.policy, LexicographicPolicy):
        raise InputError("a choice by ranked objectives cannot be expressed in NIR; export to onnx")


def _as_affine(layer: nn.Module, inputs: int) -> tuple[Tensor, ...]:
    """Recover a layer's weight and bias from its outputs, averaged over any ensemble."""
    probes = torch.cat([torch.zeros(1, inputs), torch.eye(inputs)]).double()
    outputs = copy.deepcopy(layer).double()(probes)
    outputs = outputs.reshape(-1, *outputs.shape[-2:]).mean(0)
    return (outputs[1:] - outputs[0]).T.contiguous(), outputs[0]


def _input_scaling(policy: Policy) -> tuple[Tensor, Tensor]:
    """`policy.prepare` as `scale * x + shift`."""
    normalizer, scaler = policy.normalizer, policy.scaler
    if isinstance(normalizer, RunningNormalizer):
        scale = (normalizer.variance.double() + normalizer.epsilon).rsqrt()
        return scale, -scale * normalizer.mean
    ones = torch.ones(policy.observations.size, dtype=torch.float64)
    if scaler is not None:
        scale = ones / scaler.span
        return scale, -scale * scaler.low
    return (ones if policy.byte_scale is None else ones * policy.byte_scale), 0 * ones


def _leak(neurons: LeakyIntegrator, count: int) -> dict[str, np.ndarray]:
    logit = neurons.beta_logit.double().expand(neurons.state_size)[:count]
    r = 1 + logit.exp()  # 1 / (1 - beta)
    return {"tau": _array(DT * r), "r": _array(r), "v_leak": np.zeros(count, np.float32)}


def _input_metadata(actor: SpikingActor) -> dict[str, Any]:
    """Describe the clipping and population coding that the host must do, as NIR cannot."""
    normalizer, fields = actor.policy.normalizer, actor.fields
    scale, shift = _input_scaling(actor.policy)
    metadata: dict[str, Any] = {}
    assert isinstance(normalizer, RunningNormalizer | None)  # any other comes with an encoder
    limit = population.INPUT_LIMIT if fields is not None else normalizer and normalizer.limit
    if limit:
        metadata["input_low"] = _array((-limit - shift) / scale)
        metadata["input_high"] = _array((limit - shift) / scale)
    if fields is not None:
        metadata["input_centre"] = _array((fields.centre - shift[:, None]) / scale[:, None])
        metadata["input_width"] = _array(fields.log_width.exp() / scale[:, None])
        metadata["input_peak"], metadata["input_beta"] = (
            population.PEAK_CURRENT,
            population.INPUT_BETA,
        )
    return metadata


def _output_metadata(policy: Policy) -> dict[str, Any]:
    """Describe how the graph's outputs become actions."""
    actions = policy.actions
    metadata: dict[str, Any] = {"action_offset": actions.offset}
    if actions.choices is None:
        metadata["action_scale"] = actions.scale
    if isinstance(policy, QPolicy):
        metadata |= {"output": "values", "action_choices": np.array(policy.choices)}
        if policy.combinations is not None:
            metadata["action_combinations"] = policy.combinations.numpy()
        if policy.options.get("quantiles"):
            metadata |= {"output": "quantiles", "quantiles": policy.options["quantiles"]}
        if actions.choices is None:
            bins = torch.arange(policy.choices[0])
            metadata["action_bins"] = _array(policy.to_action(bins))
            allowed = policy.allowed(None)
            if allowed is not None:
                metadata["action_allowed"] = allowed.numpy()
    elif not isinstance(policy, ActorCriticPolicy):
        metadata["output"] = "mean_before_tanh"
    elif isinstance(policy.head, GaussianHead):
        metadata["output"] = "mean_before_tanh" if policy.head.tanh_mean else "mean"
    else:
        metadata |= {"output": "logits", "action_choices": np.array(actions.choices)}
    return metadata


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.float().contiguous().numpy()
