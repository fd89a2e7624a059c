import math

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import DQN, Federation
from lightning_rl.algorithms.dqn.federation_settings import FederationSettings
from lightning_rl.algorithms.federation.averaging import client_weights
from lightning_rl.data.checkpoint import SECTION, read_checkpoint
from tests.conformance.cases.dqn import case
from tests.support.envs import Drift, Probe
from tests.support.runs import differing, train, train_on

LENGTHS = [{"kwargs": {"length": length}} for length in (2, 3, 5)]


def federated(env=Drift, variant="bootstrapped", steps=64, **federation):
    """Three clients, which each take `steps` steps, 16 to a rollout."""
    config = case(variant).on(env)
    algorithm = config["algorithm"] | {"federation": {"clients": 3, **federation}}
    return config | {"algorithm": algorithm, "total_steps": 3 * steps}


def clients_of(run):
    saved = read_checkpoint(run.result.last_checkpoint)[SECTION]
    return [client["weights"] for client in saved["clients"]]


def layers(names):
    return {name.rpartition(".")[0] for name in names}


@pytest.mark.parametrize("devices", [1, 2])
def test_clients_differ_between_rounds_and_agree_after_one_personal_layers_aside(devices):
    config = federated(every_steps=80, personal=["readout"])
    between = train_on(devices, config)[0]
    first, *others = clients_of(between)
    everything = {f"{net}.q.{x}" for net in ("policy", "target") for x in ("body.0", "readout")}
    everything |= {"policy.normalizer", "target.normalizer", "normalization"}
    for other in others:
        assert layers(differing(first, other)) == everything  # but not the priors
    after = train_on(devices, resume=between.result.last_checkpoint, total_steps=3 * 80)[0]
    first, *others = clients_of(after)
    for other in others:
        assert layers(differing(first, other)) == {"policy.q.readout", "target.q.readout"}


def test_a_round_averages_member_with_member_by_the_clients_samples():
    envs = [{"num_envs": 2}, {"num_envs": 2}, {"num_envs": 8}]
    apart, met = (
        clients_of(train(federated(clients=envs, weighting="samples", every_steps=steps)))
        for steps in (65, 64)
    )
    for name in differing(apart[0], apart[1]):
        expected = (apart[0][name] + apart[1][name] + 4 * apart[2][name]) / 6
        assert torch.allclose(met[1][name], expected, atol=1e-6)
    assert differing(apart[0], apart[1])


def test_a_run_is_the_same_however_clients_are_dealt_even_if_that_changes_on_resume():
    config = federated(steps=128, every_episodes=3, weighting="score")
    whole = train(config)
    stopped = train_on(2, config, stop_at=150)[0]
    resumed = train(resume=stopped.result.last_checkpoint, trainer={"devices": 1})
    for ours, theirs in zip(clients_of(whole), clients_of(resumed), strict=True):
        assert differing(ours, theirs) == []
    assert resumed.logged("federation/rounds")[-1] == whole.logged("federation/rounds")[-1]


def test_each_client_has_its_own_env_metrics_and_checkpoint_reference():
    config = federated(Probe, "plain", clients=LENGTHS, every_steps=32, personal=["readout"])
    raw = {"network.normalize_observations": False, "algorithm.normalize_rewards": False}
    run = train(config, raw, eval={"episodes": 2})
    path, metrics = run.result.last_checkpoint, run.algorithm.latest
    for number, length in enumerate((2, 3, 5)):
        assert metrics[f"train/client_{number}/return"] == length
        assert metrics[f"eval/client_{number}/return_mean"] == length
        assert metrics[f"loss/client_{number}/q"] > 0
        assert lightning_rl.evaluate(f"{path}@client_{number}").return_mean == length
        policy = lightning_rl.load(f"{path}@client_{number}").policy
        assert torch.equal(policy.q.readout.bias, clients_of(run)[number]["policy.q.readout.bias"])
    assert torch.equal(run.agent.policy.q.readout.bias, clients_of(run)[0]["policy.q.readout.bias"])
    assert run.result.eval_return_mean == pytest.approx(10 / 3)
    assert metrics["federation/rounds"] == 2
    # Rounds, clients, up and down, online and target, the hidden layer and the dueling value.
    assert metrics["federation/bytes"] == 2 * 3 * 2 * 2 * (32 + 17) * 4
    with pytest.raises(InputError, match=r"no client 3 .* clients 0 to 2"):
        lightning_rl.load(f"{path}@client_3")


def test_with_no_synchronisation_a_client_learns_as_if_the_others_were_not_there():
    three = train(federated(sync="never", every_steps=16))
    one = train(federated(clients=1, sync="never"), total_steps=64)
    assert differing(clients_of(three)[0], clients_of(one)[0]) == []
    assert three.algorithm.latest["federation/bytes"] == 0


def test_one_key_turns_federation_off():
    off = train(federated(enabled=False), total_steps=256)
    assert differing(off.weights, train(case("bootstrapped").on(Drift)).weights) == []


def test_a_stock_trainer_runs_a_federation():
    dqn = Federation(
        DQN, "CartPole-v1", 256, learning_starts=0, federation={"clients": 2, "every_steps": 64}
    )
    trainer = pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    trainer.fit(dqn)
    assert lightning_rl.load(trainer.checkpoint_callback.best_model_path).act([0] * 4) in (0, 1)
    assert (dqn.env_steps, dqn.server.rounds) == (256, 2)


@pytest.mark.parametrize(
    ("settings", "times"),
    [
        ({"every_steps": 30}, [30, 60, 90]),
        ({"every_episodes": 10}, [40, 80]),
        ({"every_steps": 10, "sync": "exponential"}, [10, 16, 26, 41, 66]),
        ({"every_steps": 1, "sync": "never"}, []),
    ],
)
def test_rounds_come_on_time(settings, times):
    reached = [FederationSettings(**settings).times_reached(t, t / 4) for t in range(100)]
    assert (1 + np.flatnonzero(np.diff(reached))).tolist() == times


def test_scores_weigh_by_rank_and_not_by_sign_or_scale():
    expected = np.array([1 / math.e, math.e, 1])
    for scores in ([1, 3, math.nan], [-9000, -100, math.nan]):
        assert client_weights("score", [1] * 3, scores) == pytest.approx(expected)
    assert client_weights("score", [1, 9], [math.nan, 4]).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("federation", "message"),
    [
        ({"clients": []}, "clients must not be empty"),
        ({"clients": [{}, {"kwarg": {}}]}, r"clients\.1\.kwarg' \(did you mean 'kwargs'"),
        ({"clients": [{"kwargs": {"actions": "multi_binary"}}]}, r"clients\.0 has .*MultiBinary"),
        ({"clients": [{"id": "Cartpole-v1"}]}, r"clients\.0: .*CartPole-v1"),
        ({"personal": ["head"]}, "no layer is 'head'.*readout"),
    ],
)
def test_a_federation_that_cannot_work_is_refused_by_key(federation, message):
    with pytest.raises(InputError, match=message):
        train(federated(**federation))


def test_every_device_needs_a_client():
    with pytest.raises(InputError, match="has 1, too few for 2 devices"):
        train(federated(clients=1), trainer={"devices": 2})


@pytest.mark.parametrize("change", [{"clients": 2}, {"enabled": False}])
def test_the_clients_cannot_change_on_resume(change):
    path = train(federated(steps=16)).result.last_checkpoint
    with pytest.raises(InputError, match="federation_clients"):
        train(resume=path, algorithm={"federation": change})


class Reporting(DQN):
    def predictions(self, batch):
        values = super().predictions(batch)
        self.metrics.add("value/largest", values.max())
        return values


def test_what_a_client_adds_in_a_compiled_loss_is_reported(monkeypatch):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda loss: compile(loss, backend="eager"))
    config = federated(variant="plain")
    del config["algorithm"]["name"]
    run = train(config, algorithm={"class_path": f"{__name__}:Reporting", "compile": True})
    assert run.logged("value/largest")
    assert run.logged("value/client_2/largest")


def test_buffers_are_mirrored_only_if_the_device_has_room_for_every_clients(monkeypatch):
    asked = []
    target = "lightning_rl.core.off_policy.base.fits_on_device"
    monkeypatch.setattr(target, lambda device, size: asked.append(size))
    run = train(federated(steps=16))
    assert asked == [3 * run.algorithm.global_model.buffer_bytes()] * 3
