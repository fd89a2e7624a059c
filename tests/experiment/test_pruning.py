"""`prune`, and the measures and figures that `evaluate` gives for what it writes."""

import json
from pathlib import Path

import imageio.v3 as imageio
import pytest
import torch
from torch.testing import assert_close

import lightning_rl
from lightning_rl import InputError
from lightning_rl.cli import main
from lightning_rl.nn.spiking.actor import SpikingActor
from lightning_rl.nn.spiking.pruning import Activity, constant_neurons, removal_order, without
from tests.support.spiking import ORDER_ONE, outputs_on, random_policy, saved

OBSERVATIONS = 0.1 * torch.randn(60, 4, 4, generator=torch.Generator().manual_seed(0))


def spiking_actor(**network):
    return SpikingActor.of(random_policy(input_range=ORDER_ONE, **network), "the test")


def activities_of(actor):
    with actor.recording() as spikes:
        outputs_on(actor.policy, OBSERVATIONS)
    activities = [Activity(width) for width in actor.widths]
    for activity, updates in zip(activities, spikes, strict=True):
        activity.add(torch.cat(updates))
    return activities


@torch.no_grad()
def balancer():
    """Sixteen noisy copies of a linear rule that balances the pole, and eight silent neurons."""
    actor = spiking_actor(hidden=[24], spiking={"beta": 0.01})
    hidden, readout = actor.synapses
    hidden.weight.mul_(0.1).add_(torch.tensor([0.2, 0.5, 1, 2]))
    hidden.bias.fill_(1)[16:] = -50
    readout.weight[:] = torch.tensor([[0.0], [1]])
    readout.bias[:] = torch.tensor([8.5, 0])
    return saved(actor.policy)


@pytest.mark.parametrize(
    "network",
    [
        {"hidden": [20], "spiking": {"leak": "fixed"}},
        {"hidden": [20, 12], "shared": True, "readout": "leaky", "spiking": {"leak": "per_neuron"}},
        {"hidden": [20, 12], "dense_critic": False, "spiking": {"passes": 2, "reset": "subtract"}},
    ],
    ids=str,
)
def test_removing_silent_and_saturated_neurons_changes_no_output(network):
    actor = spiking_actor(**network)
    for synapses in actor.synapses[:-1]:
        synapses.bias.data[:5] = torch.tensor([50, -50, 50, -50, 50])
    activities = activities_of(actor)

    pruned = without(actor, activities, constant_neurons(activities))

    pairs = zip(pruned.network.hidden, actor.widths, strict=True)
    assert all(1 < after <= before - 5 for after, before in pairs)
    assert_close(outputs_on(pruned, OBSERVATIONS), outputs_on(actor.policy, OBSERVATIONS))
    values = [x.value(OBSERVATIONS[0], x.initial_state(4)) for x in (pruned, actor.policy)]
    assert_close(*values)


def test_a_neuron_with_a_twin_goes_first_and_the_twin_takes_over():
    actor = spiking_actor(hidden=[6])
    hidden = actor.synapses[0]
    hidden.bias.data.fill_(0.7)
    hidden.weight.data[4] = hidden.weight.data[1]
    activities = activities_of(actor)
    first = removal_order(actor, activities)[0]
    assert first in [(0, 1), (0, 4)]
    outputs = outputs_on(without(actor, activities, [first]), OBSERVATIONS)
    assert_close(outputs, outputs_on(actor.policy, OBSERVATIONS), atol=1e-3, rtol=0)


def test_a_layer_that_never_fires_keeps_one_neuron():
    actor = spiking_actor(hidden=[5, 3])
    actor.synapses[1].bias.data.fill_(-50)
    result = lightning_rl.prune(saved(actor.policy), "small.ckpt", episodes=2, max_loss=0)
    assert result.neurons_after == [1, 1]


def test_a_pruned_checkpoint_scores_the_same_and_loads_like_any_other(capsys):
    arguments = ["--episodes", "4", "--json", "eval.max_episode_steps=100"]
    assert main(["prune", "--checkpoint", str(balancer()), "--out", "a/b.ckpt", *arguments]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["neurons_before"], result["neurons_after"]) == ([24], [16])
    assert result["return_before"] == result["return_after"] == 100

    score = lightning_rl.evaluate("a/b.ckpt", episodes=4)
    assert score.return_mean == 500  # an override of the pruning is not stored
    assert score.metrics["dense_operations"] == 16 * (4 + 2)
    assert lightning_rl.load("a/b.ckpt").act([0, 0, 0.1, 0]) == 1


def test_more_neurons_go_while_the_return_stays_within_the_stated_loss():
    short = ["eval.max_episode_steps=100"]
    result = lightning_rl.prune(balancer(), "small.ckpt", short, episodes=4, max_loss=1)
    assert result.neurons_after[0] <= 4
    assert result.return_after >= 99


def test_a_neuron_that_the_return_depends_on_stays():
    """One neuron holds each half of the rule: the pole's angle, and its angular velocity."""
    actor = spiking_actor(hidden=[3], spiking={"beta": 0.001})
    hidden, readout = actor.synapses
    hidden.weight.data = torch.tensor([[0, 0, 1.0, 1], [0, 0, 1, 0], [1, 0, 0, 0]])
    hidden.bias.data.fill_(1)
    readout.weight.data = torch.tensor([[0, 0, 0], [1.0, 5, 0]])
    readout.bias.data = torch.tensor([0.5, 0])
    path, short = saved(actor.policy), ["eval.max_episode_steps=100"]
    strict = lightning_rl.prune(path, "strict.ckpt", short, episodes=8, max_loss=0)
    loose = lightning_rl.prune(path, "loose.ckpt", short, episodes=8, max_loss=100)
    assert (strict.neurons_after, loose.neurons_after) == ([2], [1])
    assert loose.return_after < strict.return_after == strict.return_before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "agent.ckpt"}, "being read"),
        ({"out": "small.txt"}, "must end in .ckpt"),
        ({"max_loss": float("nan")}, "zero or more"),
        ({"episodes": 0}, "at least 1"),
    ],
)
def test_a_bad_request_to_prune_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        lightning_rl.prune(balancer(), **{"out": "small.ckpt", **options})


def test_a_dense_agent_is_measured_but_has_no_spikes_to_prune_or_draw():
    path = saved(random_policy(kind="mlp", hidden=[8]))
    assert lightning_rl.evaluate(path, episodes=3).metrics["dense_operations"] == 8 * (4 + 2)
    with pytest.raises(InputError, match=r"network\.kind=spiking"):
        lightning_rl.prune(path, "small.ckpt")
    with pytest.raises(InputError, match=r"network\.kind=spiking"):
        lightning_rl.evaluate(path, raster="spikes.png")


def test_measures_do_not_count_envs_that_sit_idle():
    path = saved(spiking_actor(hidden=[9]).policy)
    alone = lightning_rl.evaluate(path, ["eval.num_envs=1"], episodes=5).metrics
    assert alone["return_min"] < alone["return_max"]
    assert lightning_rl.evaluate(path, ["eval.num_envs=3"], episodes=5).metrics == alone


def test_a_noise_sweep_scores_each_level_and_draws_figures(capsys):
    figures = ["--plot", "noise.svg", "--raster", "spikes.png"]
    arguments = ["--episodes", "3", "--noise", "0,5", "--json", "eval.max_episode_steps=100"]
    assert main(["evaluate", "--checkpoint", str(balancer()), *arguments, *figures]) == 0
    clean, blind = json.loads(capsys.readouterr().out)["noise_sweep"]
    assert (clean["noise"], clean["return_mean"], blind["noise"]) == (0, 100, 5)
    assert blind["return_mean"] < 60
    assert "Observation noise" in Path("noise.svg").read_text()
    assert (imageio.imread("spikes.png")[..., 0] < 50).mean() > 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": [-0.1]}, "zero or more"),
        ({"plot": "noise.png"}, "needs the levels"),
        ({"raster": "spikes.txt"}, "must end in .png"),
    ],
)
def test_a_bad_request_for_a_figure_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        lightning_rl.evaluate(balancer(), **options)
