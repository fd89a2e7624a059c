import numpy as np
import pytest
import torch
from gymnasium import spaces

from lightning_rl import InputError
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.recurrent import LSTM
from lightning_rl.nn.stack import StatefulLayer

KINDS = ["lstm", "gru"]


def make_policy(kind):
    torch.manual_seed(0)
    network = NetworkConfig(kind=kind, hidden=[6, 5])
    return ActorCriticPolicy(spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (2,)), network).eval()


@pytest.mark.parametrize("chance_of_start", [0, 0.05, 0.4, 1])
@pytest.mark.parametrize(("steps", "envs"), [(1, 1), (1, 4), (9, 1), (40, 5)])
def test_an_lstm_unrolls_to_the_outputs_and_gradients_of_stepping(chance_of_start, steps, envs):
    torch.manual_seed(steps + envs)
    layer = LSTM(3, 4)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    x = torch.randn(steps, envs, 3, requires_grad=True)
    state = torch.randn(envs, layer.state_size)
    starts = torch.rand(steps, envs) < chance_of_start
    direction = torch.randn(steps, envs, 4)

    def results(unroll):
        outputs = unroll(layer, x, state, starts)
        return outputs, *torch.autograd.grad(outputs, [x, *layer.parameters()], direction)

    expected = results(StatefulLayer.unroll)
    torch.testing.assert_close(results(LSTM.unroll), expected, rtol=1e-4, atol=1e-4)


def test_mixed_precision_unrolls_an_lstm_in_full_precision():
    layer = LSTM(3, 4)
    x, state = torch.randn(5, 2, 3).bfloat16(), torch.zeros(2, layer.state_size)
    starts = torch.zeros(5, 2, dtype=torch.bool)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = layer.unroll(x, state, starts)
    assert torch.equal(outputs, layer.unroll(x.float(), state, starts))


@pytest.mark.parametrize("kind", KINDS)
def test_a_recurrent_network_needs_a_layer(kind):
    with pytest.raises(InputError, match=r"network\.hidden"):
        NetworkConfig(kind=kind, hidden=[])


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_exports_to_onnx(kind):
    runtime = pytest.importorskip("onnxruntime")
    policy = make_policy(kind)
    inputs = torch.randn(2, 3), torch.randn(2, policy.state_size)
    torch.onnx.export(policy, inputs, "policy.onnx", input_names=["x", "h"], verbose=False)
    session = runtime.InferenceSession("policy.onnx")
    outputs = session.run(None, {"x": inputs[0].numpy(), "h": inputs[1].numpy()})
    for output, expected in zip(outputs, policy(*inputs), strict=True):
        np.testing.assert_allclose(output, expected.detach(), atol=1e-5)
