"""Federations that share transitions, and the determinant rule."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import DQN, Federation
from lightning_rl.algorithms.federation.information import Information, VisitCounts
from tests.algorithms.dqn.test_federation import clients_of, federated
from tests.support.envs import Drift, Probe
from tests.support.runs import QUIET, differing, train, train_on


class Numbered(Probe):
    """Pays its client's number, in thousands, and a count of this instance's steps."""

    def __init__(self, actions, number=0):
        super().__init__(actions)
        self.paid = 1000 * number

    def pay(self, action):
        self.paid += 1
        return self.paid


class OneCell(Probe):
    """Every episode is one step, from the same one-hot state by the only action."""

    def __init__(self, actions):
        super().__init__(actions, length=1)
        self.action_space = gym.spaces.Discrete(1)

    def observe(self):
        return np.float32([1])


def held(client):
    replay = client.learner.replay
    batch = replay.batch(np.arange(replay.filled))
    return sorted(batch.reward.long().tolist())


def numbered(steps, **federation):
    clients = [{"kwargs": {"number": number}} for number in range(3)]
    config = federated(Numbered, "plain", steps, clients=clients, every_steps=8, **federation)
    return train(config, env={"num_envs": 1}, algorithm={"normalize_rewards": False})


@pytest.mark.parametrize("share", ["transitions", "both"])
def test_a_client_holds_each_shared_transition_once_and_none_before_its_round(share):
    run = numbered(20, share=share)  # rounds after 8 and 16 steps
    for client in run.algorithm.server.clients:
        counts = [20 if number == client.number else 16 for number in range(3)]
        assert held(client) == [1000 * n + 1 + t for n in range(3) for t in range(counts[n])]
    # Two observations, an action, a reward and two flags; up once, and down twice.
    expected = 3 * 16 * (4 + 4 + 8 + 4 + 1 + 1) * 3
    if share == "both":
        expected += numbered(20).algorithm.latest["federation/bytes"]
    assert run.algorithm.latest["federation/bytes"] == expected


def test_sharing_transitions_averages_nothing_and_saves_the_first_client():
    run = train(federated(share="transitions", every_steps=32))
    first, second, _ = clients_of(run)
    trained = [name for name in first if name.startswith("policy.q.")]
    assert set(trained) <= set(differing(first, second))
    assert all(torch.equal(run.weights[name], first[name]) for name in trained)


@pytest.mark.parametrize(("share", "agree"), [("weights", True), ("transitions", False)])
@pytest.mark.parametrize("redraw", [None, 48])
def test_phe_clients_have_the_same_offsets_only_if_they_are_averaged(share, agree, redraw):
    run = train(federated(variant="phe", share=share), algorithm={"redraw_every_steps": redraw})
    first, second, _ = (weights["variant.xi"] for weights in clients_of(run))
    assert torch.equal(first, second) == agree


@pytest.mark.parametrize(
    ("variant", "share"), [("bootstrapped", "transitions"), ("phe", "both"), ("noisy", "weights")]
)
def test_a_run_is_the_same_on_two_ranks_and_across_a_stop_between_rounds(variant, share):
    clients = [{"num_envs": 3}, {}, {"num_envs": 5}]
    rule = {"sync": "determinant", "every_steps": 16, "threshold": 25}
    config = federated(Drift, variant, 224, clients=clients, share=share, **rule)
    config["algorithm"] |= {"summed_loss": True, "redraw_every_steps": 40}
    whole = train(config)
    stopped = train_on(2, config, stop_at=288)[0]
    before = torch.load(stopped.result.last_checkpoint)["lightning_rl"]["server"]
    resumed = train(resume=stopped.result.last_checkpoint, trainer={"devices": 1})
    for ours, theirs in zip(clients_of(whole), clients_of(resumed), strict=True):
        assert differing(ours, theirs) == []
    after = whole.algorithm.server.state_dict()
    assert resumed.algorithm.server.state_dict() == after
    assert before["waited"] > 0 < before["rounds"] < after["rounds"], (before, after)


@pytest.mark.parametrize("share", ["transitions", "weights"])
def test_the_determinant_rule_calls_the_rounds_worked_by_hand(share):
    rule = {"sync": "determinant", "every_episodes": 1, "threshold": 2}
    config = federated(OneCell, "plain", 16, share=share, **rule)
    run = train(
        config,
        env={"num_envs": 1},
        algorithm={"one_hot": True, "rollout_steps": 1, "normalize_rewards": False},
        tracking={"log_every_steps": 1},
    )
    # After n shared visits, a round comes at the first k with k log((1 + n + k) / (1 + n)) > 2:
    # k = 2 from n = 0, then 5 from 6, and then 8 from 21.
    rounds = [0, *(count for _, count in run.logged("federation/rounds"))]
    assert (1 + np.flatnonzero(np.diff(rounds))).tolist() == [2, 7, 15]
    assert run.logged("federation/information_gain")[-1][1] == pytest.approx(math.log(47 / 46))
    if share == "weights":  # each client's two counts also go up, and their sums come down
        weights = sum(x.nbytes for x in run.algorithm.policy.q.parameters())
        assert run.algorithm.latest["federation/bytes"] == 3 * 3 * 2 * (2 * weights + 2 * 8)


def test_the_gain_is_that_of_the_last_hidden_layer_in_the_place_of_the_action():
    policy = DQN(Drift, variant="phe", members=2, network={"hidden": [3]}).policy
    generator = torch.Generator().manual_seed(0)
    x, action = torch.randn(9, 1, 2, generator=generator), torch.arange(9).view(9, 1, 1) % 2
    information = Information(policy)
    information.add(information.shared, x[:4], action[:4])
    information.add(information.unsent, x[4:], action[4:], torch.arange(5).view(5, 1) < 4)
    layer = policy.q.body[0]
    hidden = (x[:, 0] @ layer.weight[0] + layer.bias[0]).relu().detach().numpy()
    phi = np.stack([np.kron(np.eye(2)[t % 2], hidden[t]) for t in range(8)])
    before, after = (np.linalg.det(np.eye(6) + rows.T @ rows) for rows in (phi[:4], phi))
    assert information.gain() == pytest.approx(math.log(after / before)) != 0


def test_visit_counts_give_the_gain_of_whole_covariances():
    dense, counted = (
        DQN("FrozenLake-v1", one_hot=one_hot, network={"hidden": []}).policy
        for one_hot in (False, True)
    )
    x, action = torch.eye(16)[[0, 0, 3, 0, 3, 7], None], torch.tensor([1, 1, 2, 1, 0, 3])
    for information in (Information(dense), VisitCounts(counted)):
        information.add(information.shared, x[:3], action[:3, None, None])
        information.add(information.unsent, x[3:], action[3:, None, None])
        assert information.gain() == pytest.approx(math.log(4 / 3 * 2 * 2))


def test_a_resume_keeps_the_scheme_and_says_what_other_envs_leave_unsent(caplog):
    path = train(federated(share="transitions", steps=16)).result.last_checkpoint
    for change in ({"share": "both"}, {"sync": "determinant"}):
        with pytest.raises(InputError, match=f"{next(iter(change))} cannot .* on resume"):
            train(resume=path, total_steps=96, algorithm={"federation": change})
    train(resume=path, total_steps=96, env={"num_envs": 2})
    assert "client 2 keeps its last 16 transitions to itself" in caplog.text


def test_a_client_learns_of_a_treasure_that_only_another_can_reach():
    clients = [{"max_episode_steps": 1}, {}]
    run = train(
        *("dqn/deep_sea_shared", QUIET, {"env": {"kwargs": {"size": 5}}, "total_steps": 800}),
        algorithm={"federation": {"clients": clients, "threshold": 10}},
    )
    score = lightning_rl.evaluate(run.result.last_checkpoint, episodes=1)  # which is client 0's
    assert score.return_mean == pytest.approx(0.99)


@pytest.mark.parametrize(
    ("env", "federation", "message"),
    [
        ("CartPole-v1", {"weighting": "score"}, "weighting is about averaging"),
        ("Taxi-v4", {"clients": [{}, {"use_action_mask": False}]}, "masks from every client"),
    ],
)
def test_sharing_that_cannot_work_is_refused_by_key(env, federation, message):
    with pytest.raises(InputError, match=message):
        Federation(DQN, env, federation={"share": "transitions", **federation})
