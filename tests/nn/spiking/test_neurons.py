"""The fused and the plain recurrence, against snnTorch and against each other."""

import subprocess
import sys

import pytest
import snntorch
import torch
from snntorch import surrogate
from torch.testing import assert_close

from lightning_rl.nn.spiking.config import SpikingConfig
from lightning_rl.nn.spiking.neurons import LIF, LeakyIntegrator
from lightning_rl.nn.stack import StatefulLayer

SURROGATES = [
    ({}, surrogate.fast_sigmoid()),
    ({"slope": 5}, surrogate.fast_sigmoid(5)),
    ({"surrogate": "arctan"}, surrogate.atan()),
    ({"surrogate": "arctan", "slope": 3}, surrogate.atan(3)),
]


def problem(layer, seed, steps=40, envs=5, dtype=torch.float32):
    """Currents, a state to start from, and episode starts; it also scatters the layer's leaks."""
    torch.manual_seed(seed)
    layer.to(dtype).beta_logit.data.normal_(1, 1)
    current = torch.randn(steps, envs, layer.state_size, dtype=dtype) + 0.3
    state = 2 * torch.rand(envs, layer.state_size, dtype=dtype)
    return current.requires_grad_(), state.requires_grad_(), torch.rand(steps, envs) < 0.1


def stepped(cell, current, state, starts):
    outputs, membranes = [], []
    for x, start in zip(current, starts, strict=True):
        output, state = cell(x, state * ~start.unsqueeze(1))
        outputs.append(output)
        membranes.append(state)
    return torch.stack(outputs), torch.stack(membranes)


def gradients(outputs, *inputs):
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
    return list(torch.autograd.grad((outputs * weights).sum(), inputs))


@pytest.mark.parametrize("path", ["fused", "plain"])
@pytest.mark.parametrize("reset", ["subtract", "zero"])
@pytest.mark.parametrize(("settings", "spike_grad"), SURROGATES)
def test_spikes_membranes_and_gradients_agree_with_snntorch(path, reset, settings, spike_grad):
    layer = LIF(19, SpikingConfig(reset=reset, leak="per_neuron", **settings))
    current, state, starts = inputs = problem(layer, seed=0)
    beta = layer.beta.detach()
    theirs = snntorch.Leaky(beta, spike_grad=spike_grad, reset_mechanism=reset, learn_beta=True)
    expected_spikes, expected_membranes = stepped(theirs, *inputs)
    expected = gradients(expected_spikes, current, state, theirs.beta)
    expected[-1] *= beta * (1 - beta)  # with respect to the logit

    spikes, membranes = layer.fused(*inputs) if path == "fused" else stepped(layer, *inputs)

    assert 0.1 < spikes.mean() < 0.9
    assert starts.any()
    assert torch.equal(spikes, expected_spikes)
    assert_close(membranes, expected_membranes)
    actual = gradients(spikes, current, state, layer.beta_logit)
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_the_fused_path_equals_the_plain_one_at_any_shape(seed):
    steps, envs, size = torch.randint(1, 12, [3], generator=torch.manual_seed(seed)).tolist()
    leak = ["per_layer", "per_neuron"][seed % 2]
    kind = ["zero", "subtract", None][seed % 3]
    config = kind and SpikingConfig(reset=kind, leak=leak)
    layer = LIF(size, config) if config else LeakyIntegrator(size, 0.5, leak)
    current, state, _ = inputs = problem(layer, seed, steps, envs)
    fused, plain = layer.unroll(*inputs), StatefulLayer.unroll(layer, *inputs)
    assert torch.equal(fused, plain)
    leaves = current, state, layer.beta_logit
    assert_close(gradients(fused, *leaves), gradients(plain, *leaves), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("reset", "expected"), [("zero", [0.75, 1.125, 0.75]), ("subtract", [0.75, 1.125, 0.3125])]
)
def test_the_reset_lands_one_step_after_the_spike(reset, expected):
    layer = LIF(1, SpikingConfig(beta=0.5, reset=reset))
    never = torch.zeros(3, 1, dtype=torch.bool)
    spikes, membranes = layer.fused(torch.full([3, 1, 1], 0.75), torch.zeros(1, 1), never)
    assert spikes.flatten().tolist() == [0, 1, 0]
    assert membranes.flatten().tolist() == expected


def test_a_leaky_integrator_never_fires_and_forgets_at_an_episode_start():
    starts = torch.tensor([[False], [False], [True], [False]])
    layer = LeakyIntegrator(1, 0.5, "fixed")
    outputs = layer.unroll(torch.full([4, 1, 1], 2.0), torch.full([1, 1], 8.0), starts)
    assert outputs.flatten().tolist() == [6, 5, 2, 3]
    assert not outputs.requires_grad


def test_acting_does_not_import_numba():
    code = (
        "import sys, torch; from tests.support.spiking import outputs_on, random_policy;"
        "outputs_on(random_policy(), torch.ones(2, 1, 4)); sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.gpu
def test_cuda_gives_the_spikes_and_gradients_of_the_cpu():
    layer = LIF(19, SpikingConfig())
    current, _, _ = inputs = problem(layer, seed=0)
    on_cpu = layer.unroll(*inputs)
    expected = gradients(on_cpu, current)
    on_cuda = layer.cuda().unroll(*(x.cuda() for x in inputs)).cpu()
    assert torch.equal(on_cuda, on_cpu)
    assert_close(gradients(on_cuda, current), expected)
