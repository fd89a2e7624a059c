"""NIR files, read back with the `nir` package and run by a simulator that knows only NIR."""

import gymnasium as gym
import numpy as np
import pytest
import snntorch
import torch
from gymnasium import spaces
from snntorch.import_nir import import_from_nir

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms.registry import find_algorithm
from lightning_rl.cli import main
from lightning_rl.experiment.export import export
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.quantization import quantized, synapses
from tests.support.runs import train
from tests.support.spiking import ORDER_ONE, random_policy, saved

nir = pytest.importorskip("nir")


class Simulator:
    """Euler steps of the equations in NIR's specification, along the edges of a chain."""

    def __init__(self, path):
        self.graph = nir.read(path)
        self.voltages = {}

    def step(self, x):
        successor, name = dict(self.graph.edges), "input"
        while (name := successor[name]) != "output":
            node = self.graph.nodes[name]
            if isinstance(node, nir.Affine):
                x = node.weight @ x + node.bias
                continue
            v = self.voltages.get(name, 0)
            x = v = v + self.graph.metadata["dt"] / node.tau * (node.v_leak - v + node.r * x)
            if isinstance(node, nir.LIF):
                x = v > node.v_threshold
                v = np.where(x, node.v_reset, v)
            self.voltages[name] = v
        return x

    def act(self, observation):
        about = self.graph.metadata
        if "input_low" in about:
            observation = observation.clip(about["input_low"], about["input_high"])
        output = self.step(observation.astype(np.float64))
        if about["output"] == "logits":
            return about["action_offset"][0] + output.argmax()
        mean = np.tanh(output) if about["output"] == "mean_before_tanh" else output
        return about["action_offset"] + about["action_scale"] * mean.clip(-1, 1)


def assert_same_actions(checkpoint, env_id, steps=300):
    assert (
        main(["export", "--checkpoint", str(checkpoint), "--format", "nir", "--out", "a.nir"]) == 0
    )
    agent, simulator, env = lightning_rl.load(checkpoint), Simulator("a.nir"), gym.make(env_id)
    observation, _ = env.reset(seed=0)
    expected, simulated = [], []
    for _ in range(steps):
        expected.append(agent.act(observation))
        simulated.append(simulator.act(observation))
        observation, _, terminated, truncated, _ = env.step(expected[-1])
        if terminated or truncated:
            observation, _ = env.reset()
            agent.reset()
            simulator.voltages.clear()
    assert np.std(expected) > 0.1
    np.testing.assert_allclose(simulated, expected, atol=1e-4)
    return simulator.graph


def test_a_trained_and_pruned_controller_picks_the_same_actions():
    network = {"hidden": [24], "spiking": {"leak": "per_neuron"}}
    run = train("ppo/cartpole_spiking", network=network, total_steps=8192, eval={"episodes": 0})
    pruned = lightning_rl.prune(run.result.last_checkpoint, "small.ckpt", episodes=2)
    graph = assert_same_actions(pruned.checkpoint, "CartPole-v1")
    kinds = sorted(type(node).__name__ for node in graph.nodes.values())
    assert kinds == ["Affine", "Affine", "Input", "LI", "LIF", "Output"]


@pytest.mark.parametrize(
    ("options", "network"),
    [
        ({}, {"hidden": [20]}),
        ({}, {"hidden": [20, 10], "shared": True, "input_range": {"low": [-1, -1, -8], "high": 2}}),
        ({"sigma": "state", "tanh_mean": True}, {"hidden": [20], "readout": "leaky"}),
        ({}, {"hidden": [20], "normalize_observations": True}),
    ],
    ids=str,
)
def test_continuous_actions_are_the_same(options, network):
    policy = random_policy("Pendulum-v1", options, **network)
    if policy.normalizer is not None:  # narrow enough that it often clips
        policy.normalizer.update(0.5 + 0.1 * torch.randn(50, 3))
    policy.actor.layers[-2 if "readout" in network else -1].weight.data *= 0.5
    assert_same_actions(saved(policy, "Pendulum-v1"), "Pendulum-v1")


def act_in_snntorch(path, observations):
    """What a host does around a graph with no memory, knowing only its metadata."""
    graph = nir.read(path)
    about, network, x = graph.metadata, import_from_nir(graph), torch.tensor(observations)
    about = {key: x if isinstance(x, str) else torch.as_tensor(x) for key, x in about.items()}
    if "input_low" in about:
        x = x.clamp(about["input_low"], about["input_high"])
    if "input_centre" in about:
        distance = (x[..., None] - about["input_centre"]) / about["input_width"]
        current = about["input_peak"].float() * (-0.5 * distance.square()).exp().flatten(1)
        neurons, membrane = snntorch.Leaky(about["input_beta"].float()), torch.zeros_like(current)
    output = 0
    for _ in range(about["passes"]):
        if "input_centre" in about:
            x, membrane = neurons(current, membrane)
        output = output + network(x)[0].detach() / about["passes"]
    if about["output"] == "values":
        output = output.unflatten(1, (len(about["action_choices"]), -1))
        choice = output.masked_fill(~about.get("action_allowed", torch.tensor(True)), -9).argmax(2)
        if "action_bins" not in about:
            return (about["action_offset"] + choice)[:, 0]
        return about["action_offset"] + about["action_scale"] * about["action_bins"][choice]
    return about["action_offset"] + about["action_scale"] * output.tanh()


@pytest.mark.parametrize(
    ("name", "settings", "spiking", "bits"),
    [
        ("sac", {}, {"population_in": 5, "population_out": 4}, 8),
        ("td3", {}, {"leak": "per_neuron"}, 4),
        ("dqn", {"dueling": True}, {"population_out": 4}, None),
        ("dqn", {"variant": "phe", "members": 3, "prior_scale": 0}, {}, None),
        ("branching_dqn", {"bins": 9, "initial_span": 0.5}, {"population_in": 5}, None),
    ],
    ids=str,
)
def test_snntorch_runs_a_network_with_no_memory_as_we_do(name, settings, spiking, bits):
    env = "Acrobot-v1" if name == "dqn" else "Pendulum-v1"
    network = {"kind": "spiking", "hidden": [20, 10], "normalize_observations": True}
    policy = find_algorithm(name)(env, network=network | {"spiking": spiking}, **settings).policy
    torch.manual_seed(0)
    for weight in synapses(policy).values():
        weight.data.normal_(0, 0.5).sub_(weight.data.mean(1, keepdim=True))
    observations = (1 + 2 * torch.randn(60, policy.observations.size)).numpy()
    policy.normalizer.update(torch.tensor(observations[:5]))
    path = saved(quantized(policy, bits) if bits else policy, env)
    export(path, "a.nir", "nir")
    expected = lightning_rl.load(path).act_batch(observations)
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(act_in_snntorch("a.nir", observations), expected, atol=1e-4)
    graph = nir.read("a.nir")
    readout = graph.nodes[next(x for x, to in graph.edges if to == "output")]
    assert bits or readout.weight.any(0).all()  # no neuron is there for nothing
    for node in graph.nodes.values() if bits else ():
        assert not isinstance(node, nir.Affine) or len(np.unique(node.weight)) < 2**bits


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"spiking": {"reset": "subtract"}}, "cannot subtract"),
        ({"spiking": {"passes": 2}}, "2 passes"),
        ({"spiking": {"memory": False}, "readout": "leaky"}, "readout=linear"),
        ({"kind": "mlp"}, "kind=spiking"),
    ],
)
def test_what_nir_cannot_express_is_refused(network, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export(saved(random_policy(input_range=ORDER_ONE, **network)), "a.nir", "nir")
    assert not (tmp_path / "a.nir").exists()


def test_a_convolutional_encoder_is_refused():
    image = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    network = NetworkConfig(kind="spiking", encoder="cnn")
    with pytest.raises(InputError, match="encoder"):
        export(saved(ActorCriticPolicy(image, spaces.Discrete(2), network)), "a.nir", "nir")


def test_an_agent_that_samples_says_so_or_is_refused_if_the_graph_has_no_sigma():
    def sampling(actions):
        network = NetworkConfig(kind="spiking", hidden=[4])
        policy = ActorCriticPolicy(spaces.Box(-1, 1, (2,)), actions, network)
        policy.acts_greedily = False
        return saved(policy)

    export(sampling(spaces.Discrete(2)), "a.nir", "nir")
    assert nir.read("a.nir").metadata["sample"] == 1
    continuous = sampling(spaces.Box(-1, 1, (1,)))
    with pytest.raises(InputError, match=r"samples its actions.*eval\.greedy=true"):
        export(continuous, "a.nir", "nir")
    export(continuous, "a.nir", "nir", ["eval.greedy=true"])
    assert "sample" not in nir.read("a.nir").metadata
