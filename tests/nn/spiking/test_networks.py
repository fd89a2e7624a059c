"""Spiking actor-critics, from their config keys to their training."""

import pytest
import torch
from torch.testing import assert_close

from lightning_rl import InputError
from lightning_rl.data.collector import Collector
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import inspect_env
from lightning_rl.envs.vectorize import make_training_envs
from lightning_rl.nn.spiking.actor import SpikingActor
from lightning_rl.nn.spiking.neurons import LIF
from lightning_rl.nn.spiking.rates import firing_rates
from tests.support.runs import train
from tests.support.spiking import ORDER_ONE, outputs_on, random_policy

NETWORKS = [
    {"hidden": [12, 9], "shared": True, "spiking": {"beta": 0.95, "reset": "subtract"}},
    {"hidden": [12], "shared": True, "readout": "leaky", "spiking": {"leak": "fixed"}},
    {"hidden": [7, 5], "dense_critic": False, "readout": "leaky", "spiking": {"passes": 3}},
    {"hidden": [12], "dense_critic": False, "critic_hidden": []},
    {"kind": "mlp", "hidden": [12], "readout": "leaky"},
]


@pytest.mark.parametrize("network", NETWORKS, ids=str)
def test_replaying_a_rollout_gives_what_acting_gave_across_episode_ends(network):
    policy = random_policy(input_range=ORDER_ONE, **network)
    config = EnvConfig(id="CartPole-v1", max_episode_steps=7)
    envs = make_training_envs(config, inspect_env(config), 4)
    collector = Collector(envs, policy, seed=0, indices=range(4), name="poles")
    collector.collect(3)
    rollout = collector.collect(20)
    assert rollout.state[0].any()
    assert not rollout.state[rollout.starts].any()

    steps = rollout.observation, rollout.action, None, rollout.state[0], rollout.starts
    replayed = policy.score(*steps)

    observation, state = rollout.observation.flatten(0, 1), rollout.state.flatten(0, 1)
    outputs, _ = policy.actor_outputs(observation, state)
    log_prob, _ = policy.head.score(outputs, None, rollout.action.flatten(0, 1))
    assert_close(replayed.log_prob.flatten(), log_prob)
    assert_close(replayed.value.flatten(), policy.value(observation, state))


def test_passes_update_the_hidden_layers_several_times_and_the_readout_once():
    observations = torch.randn(6, 2, 4, generator=torch.manual_seed(0))
    several = random_policy(hidden=[9, 8], readout="leaky", spiking={"passes": 3})
    single = SpikingActor.of(random_policy(hidden=[9, 8], readout="leaky"), "the test")
    with single.recording() as spikes:
        outputs_on(single.policy, observations.repeat_interleave(3, 0))
    membrane = 0
    for output, last_pass in zip(outputs_on(several, observations), spikes[-1][2::3], strict=True):
        membrane = single.integrator.beta * membrane + single.synapses[-1](last_pass.float())
        assert_close(output, membrane)


def test_the_critic_is_dense_unless_asked_to_spike_or_to_share():
    def critic_state(**network):
        policy = random_policy(hidden=[8], readout="leaky", **network)
        return policy.critic.state_size, any(isinstance(x, LIF) for x in policy.critic.modules())

    assert critic_state() == (0, False)
    assert critic_state(dense_critic=False) == (8 + 1, True)
    assert critic_state(shared=True) == (1, False)
    assert critic_state(kind="mlp") == (1, False)
    assert critic_state(kind="mlp", dense_critic=True) == (0, False)


def test_an_input_range_is_mapped_to_zero_and_one():
    policy = random_policy(input_range={"low": [-4, -10, 0, 1], "high": 4})
    assert policy.prepare(torch.tensor([[-4.0, 4, 2, 7]])).tolist() == [[0, 1, 0.5, 2]]


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"input_range": {"low": [0, 0], "high": 1}}, "each of the 4"),
        ({"input_range": {"low": 1, "high": 1}}, "must be above"),
        ({"input_range": ORDER_ONE, "normalize_observations": True}, "normalize_observations"),
        ({"dense_critic": True, "shared": True}, "network.shared"),
        ({"layer_norm": True}, "network.layer_norm"),
        ({"hidden": []}, "network.hidden"),
        ({"spiking": {"beta": 1}}, "network.spiking.beta"),
        ({"readout": "leeky"}, "leaky"),
    ],
)
def test_an_invalid_network_config_is_refused(network, message):
    with pytest.raises(InputError, match=message):
        random_policy(**network)


def test_off_policy_algorithms_refuse_a_leaky_readout():
    with pytest.raises(InputError, match=r"network\.readout gives the network a memory"):
        train(algorithm="dqn", env="CartPole-v1", network={"readout": "leaky"}, total_steps=1)


def test_firing_rates_leave_out_padding_and_count_every_pass():
    spikes = torch.tensor([1.0, 0, 1, 1]).reshape(4, 1, 1)  # two steps of two passes
    assert firing_rates([spikes], torch.tensor([[1.0], [0]])).tolist() == [0.5]


def spiking_run(**spiking):
    network = {"kind": "spiking", "hidden": [16], "spiking": {"slope": 2, **spiking}}
    algorithm = {"name": "a2c", "lr": 0.03, "rollout_steps": 8}
    env = {"id": "CartPole-v1", "num_envs": 8}
    return train(algorithm=algorithm, env=env, network=network, total_steps=4000)


@pytest.mark.parametrize("target", [0.05, 0.7])
def test_the_penalty_pulls_firing_rates_to_the_target(target):
    run = spiking_run(rate_weight=100, target_rate=target)
    assert run.logged("policy/firing_rate")[-1][1] == pytest.approx(target, abs=0.07)


def test_a_fixed_leak_is_as_configured_even_after_a_resume():
    first = spiking_run(leak="fixed", beta=0.8)
    changed = {"total_steps": 4100, "network": {"spiking": {"beta": 0.3}}}
    agents = [first.agent, train(changed, resume=first.result.last_checkpoint).agent]
    betas = [SpikingActor.of(x.policy, "the test").neurons[0].beta.item() for x in agents]
    assert betas == pytest.approx([0.8, 0.3])
