"""Spiking networks with no memory, and population coding."""

import pytest
import torch

import lightning_rl
from lightning_rl.algorithms import DQN, PPO, SAC, TD3
from lightning_rl.config import read_config
from lightning_rl.errors import InputError
from lightning_rl.nn.spiking.actor import SpikingActor
from lightning_rl.nn.spiking.body import RateBody, SpikingBody
from lightning_rl.nn.spiking.config import SpikingConfig
from lightning_rl.nn.spiking.population import PopulationReadout
from tests.support.envs import Drift
from tests.support.runs import differing, train
from tests.support.spiking import saved

POPULATIONS = {"population_in": 4, "population_out": 3}
SHORT = {"learning_starts": 16, "batch_size": 16, "updates_per_rollout": 2, "lr": 0.03}


@pytest.mark.parametrize("is_training", [True, False])
def test_rates_are_the_mean_spikes_of_a_network_with_memory_that_starts_at_zero(is_training):
    torch.manual_seed(0)
    rated = RateBody(3, [9, 8], SpikingConfig(passes=4, population_in=5)).train(is_training)
    stepped = SpikingBody(3, [9, 8], SpikingConfig(population_in=5))
    stepped.load_state_dict(rated.state_dict())
    x = torch.randn(6, 3, requires_grad=True)
    state, total = torch.zeros(6, stepped.state_size), 0
    for _ in range(4):
        spikes, state = stepped(x, state)
        total = total + spikes / 4
    rates = rated(x.view(2, 3, 3)).flatten(0, 1)
    assert 0 < rates.mean() < 1
    assert torch.equal(rates, total)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (rates, total)))


def test_an_input_neuron_fires_in_the_share_of_passes_that_its_field_gives():
    body, x = RateBody(1, [], SpikingConfig(passes=50, population_in=3)), torch.tensor([[0.0], [9]])
    distances = torch.tensor([[3.0, 0, 3], [6, 3, 0]])  # from -3, 0 and 3; the 9 is clipped to 3
    fields = (-0.5 * (distances / body.layers[0].log_width.exp()).square()).exp()
    torch.testing.assert_close(body(x), fields, atol=0.03, rtol=0)


@pytest.mark.parametrize("fields", ["learned", "fixed"])
def test_fields_move_only_if_they_are_learned(fields):
    network = {"kind": "spiking", "spiking": {"population_in": 4, "fields": fields}}
    run = train(algorithm="a2c", env="CartPole-v1", network=network, total_steps=80)
    moved = differing(run.weights, run.initial)
    assert any(name.endswith(".centre") for name in moved) == (fields == "learned")


@pytest.mark.parametrize("members", [1, 2])
def test_an_output_reads_only_its_own_population(members):
    readout = PopulationReadout(2, 3, first=1, members=members)
    slopes = torch.autograd.functional.jacobian(readout, torch.zeros(1, 12)).reshape(members, 2, 12)
    read = [row.nonzero().flatten().tolist() for row in slopes[-1]]
    assert read == [[3, 4, 5], [6, 7, 8]]


def test_the_rate_defaults_apply_only_to_off_policy_spiking_networks():
    def spiking(name, *overrides):
        config = read_config([{"algorithm": name, "env": "Pendulum-v1"}], overrides).resolve()
        return config.network.spiking.memory, config.network.spiking.passes

    assert spiking("sac") == spiking("ppo", "network.kind=spiking") == (True, 1)
    assert spiking("sac", "network.kind=spiking") == (False, 5)
    assert spiking("td3", "network.kind=spiking", "network.spiking.passes=1") == (False, 1)
    assert SAC("Pendulum-v1", network={"kind": "spiking"}).network.spiking.passes == 5


@pytest.mark.parametrize(
    ("algorithm", "network", "key"),
    [
        ({}, {"spiking": {"memory": True}}, "network.spiking.memory"),
        ({}, {"readout": "leaky"}, "network.readout"),
        ({"variant": "noisy"}, {"spiking": POPULATIONS}, "population_out cannot be noisy"),
    ],
)
def test_off_policy_algorithms_refuse_unsupported_networks_by_key(algorithm, network, key):
    with pytest.raises(InputError, match=key):
        DQN("CartPole-v1", network={"kind": "spiking", **network}, **algorithm)


@pytest.mark.parametrize(
    ("algorithm", "network"),
    [
        ({"name": "td3", **SHORT}, {}),
        ({"name": "dqn", "variant": "bootstrapped", "members": 2, "dueling": True, **SHORT}, {}),
        ({"name": "ppo", "rollout_steps": 8, "lr": 0.03}, {"shared": True}),
        ({"name": "ppo", "rollout_steps": 8, "lr": 0.03}, {"spiking": {"memory": False}}),
    ],
    ids=["td3", "bootstrapped", "shared", "no memory"],
)
def test_populations_train_and_the_penalty_lowers_their_rates(algorithm, network):
    actions = "box" if algorithm["name"] == "td3" else "discrete"
    config = {
        "total_steps": 192,
        "algorithm": algorithm,
        "env": {"id": Drift, "num_envs": 4, "kwargs": {"actions": actions}},
        "network": {"kind": "spiking", "hidden": [8], "spiking": POPULATIONS | {"slope": 5}},
        "tracking": {"log_every_steps": 32},
    }
    runs = [
        train(config, {"network": network}, {"network.spiking.rate_weight": x}) for x in (0, 50)
    ]
    free, penalised = (run.logged("policy/firing_rate")[-1][1] for run in runs)
    assert penalised < 0.8 * free
    names = {name for name, x in runs[0].algorithm.policy.named_parameters() if x.requires_grad}
    assert {f"policy.{x}" for x in names} <= set(differing(runs[0].weights, runs[0].initial))


@pytest.mark.parametrize(
    ("make", "env", "spiking"),
    [
        (lambda **x: DQN(dueling=True, **x), "CartPole-v1", {}),
        (TD3, "Pendulum-v1", POPULATIONS),
        (PPO, "CartPole-v1", POPULATIONS),
    ],
    ids=["dueling", "td3", "ppo"],
)
def test_pruning_silent_neurons_changes_no_return(make, env, spiking):
    policy = make(env=env, network={"kind": "spiking", "hidden": [12], "spiking": spiking}).policy
    SpikingActor.of(policy, "the test").synapses[0].bias.data[:5] = -50
    result = lightning_rl.prune(saved(policy, env), "small.ckpt", episodes=2)
    assert result.neurons_after[0] <= 7 < result.neurons_before[0]
    assert result.return_after == pytest.approx(result.return_before, rel=0.02)
