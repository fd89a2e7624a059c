"""Each variant's target and loss, against a case worked by hand, and how it is trained."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer

from lightning_rl import InputError
from lightning_rl.algorithms import DQN
from lightning_rl.data.replay import ReplayBatch
from tests.conformance.cases.dqn import VARIANTS, case
from tests.support.envs import Drift, Probe
from tests.support.runs import differing, retrained, train

# Two transitions from observation 0 to observation 1; the second one terminates.
BATCH = ReplayBatch(
    observation=torch.zeros(2, 1),
    action=torch.tensor([[0], [1]]),
    reward=torch.tensor([1.0, 2.0]),
    discount=torch.tensor([0.5, 0.0]),
    next_observation=torch.ones(2, 1),
    next_action_mask=None,
    extras={},
    weight=None,
    slots=torch.arange(2),
)


def linear_dqn(variant, **settings):
    return DQN(Probe, variant=variant, members=2, network={"hidden": []}, **settings)


def set_values(layer, now, later):
    """Make a readout give these values for observations 0 and 1."""
    now, later = torch.tensor(now).float(), torch.tensor(later).float()
    layer.bias.data, layer.weight.data = (
        now.view_as(layer.bias),
        (later - now).view_as(layer.weight),
    )


@pytest.mark.parametrize(
    ("variant", "next_value"), [("plain", 8), ("double", 4), ("noisy", 4), ("langevin", 4)]
)
def test_plain_takes_the_targets_best_and_the_others_what_the_online_net_picks(variant, next_value):
    dqn = linear_dqn(variant)
    online, target = (getattr(x.q.readout, "mu", x.q.readout) for x in (dqn.policy, dqn.target))
    set_values(online, now=[3, 7], later=[9, 1])  # prefers 0 at the next state, though 1 now
    set_values(target, now=[0, 0], later=[4, 8])
    assert dqn.predictions(BATCH).tolist() == [[3, 7]]
    assert dqn.targets(BATCH).tolist() == [[1 + 0.5 * next_value, 2]]
    for allowed, value in (([True, False], 4), ([False, True], 8)):
        masked = BATCH._replace(next_action_mask=torch.tensor([[allowed]] * 2))
        assert dqn.targets(masked).tolist() == [[1 + 0.5 * value, 2]]


def test_noisy_targets_and_predictions_are_drawn_anew_for_each_update():
    dqn = train(case("noisy").on(Probe)).algorithm
    assert not torch.equal(dqn.targets(BATCH), dqn.targets(BATCH))
    assert not torch.equal(dqn.predictions(BATCH), dqn.predictions(BATCH))


def test_a_bootstrapped_member_has_its_own_prior_target_and_data():
    dqn = linear_dqn("bootstrapped", prior_scale=2)
    for policy in (dqn.policy, dqn.target):
        set_values(policy.prior.readout, now=[[1, 0], [0, 1]], later=[[3, 0], [0, -1]])
    set_values(dqn.policy.q.readout, now=[[1, 2], [3, 4]], later=[[0, 0], [0, 0]])
    set_values(dqn.target.q.readout, now=[[0, 0], [0, 0]], later=[[4, 8], [1, 6]])
    assert dqn.predictions(BATCH).tolist() == [[1 + 2, 2], [3, 4 + 2]]
    assert dqn.targets(BATCH).tolist() == [[1 + 0.5 * (4 + 6), 2], [1 + 0.5 * (6 - 2), 2]]
    batch = BATCH._replace(extras={"mask": torch.tensor([[True, True], [False, True]])})
    errors = torch.tensor([[1.0, 20], [300, 4000]])
    assert dqn.variant.loss(errors, batch, dqn.policy) == (1 + 300 + 4000) / 4


def test_phe_members_share_the_best_next_value_and_differ_by_their_noise():
    dqn = linear_dqn("phe", weight_penalty=0.1)
    set_values(dqn.policy.q.readout, now=[[1, 0], [0, 0]], later=[[1, 0], [0, 2]])
    set_values(dqn.target.q.readout, now=[[0, 0], [0, 0]], later=[[4, 2], [1, 6]])
    batch = BATCH._replace(extras={"reward_noise": torch.tensor([[0.25, -0.5], [1, 0]])})
    assert dqn.targets(batch).tolist() == [[1.25 + 0.5 * 6, 3], [0.5 + 0.5 * 6, 2]]
    dqn.variant.xi.fill_(1)  # of the eight weights, one is 1, one is 2 and the rest are 0
    loss = dqn.variant.loss(torch.full((2, 2), 5.0), batch, dqn.policy)
    assert loss.item() == pytest.approx(5 + 0.1 * (2**2 + 3**2 + 6) / 2)


def test_a_rare_transition_counts_for_its_importance_weight():
    dqn, batch = linear_dqn("plain"), BATCH._replace(weight=torch.tensor([1, 0.25]))
    assert dqn.variant.loss(torch.tensor([[2.0, 8]]), batch, dqn.policy) == (2 + 2) / 2


@pytest.mark.parametrize(
    ("variant", "field", "spread"), [("bootstrapped", "mask", 0.5), ("phe", "reward_noise", 0.01)]
)
def test_every_member_moves_while_priors_and_perturbations_stay(variant, field, spread):
    run = train(case(variant).on(Drift))
    moved = differing(run.weights, run.initial)
    assert not [name for name in moved if "prior" in name or "xi" in name]
    for name in (name for name in run.weights if ".q." in name):
        assert (run.weights[name] != run.initial[name]).flatten(1).any(1).all()
    drawn = run.algorithm.replay.batch(np.arange(100)).extras[field].float()
    assert drawn.shape == (100, 3)
    assert drawn.std(1).square().mean().sqrt() == pytest.approx(spread, rel=0.2)
    assert all(weight.grad is None for weight in run.algorithm.target.parameters())


@pytest.mark.parametrize("variant", VARIANTS)
def test_only_plain_and_double_follow_epsilon_after_a_random_warm_up(variant):
    dqn = linear_dqn(variant, learning_starts=10, epsilon_steps=100, epsilon_end=0.2)
    schedule = []
    for dqn.steps.env_steps in (9, 50, 500):
        schedule.append(dqn.epsilon())
    uses_epsilon = variant in ("plain", "double")
    assert schedule == pytest.approx([1, 0.6, 0.2] if uses_epsilon else [1, 0, 0])


def test_langevin_takes_several_noisy_steps_an_update(monkeypatch):
    steps = []
    monkeypatch.setattr("lightning_rl.nn.sgld.AdamSGLD._move", lambda *args: steps.append(1))
    train(case("langevin").on(Probe), algorithm={"sgld_steps": 4, "summed_loss": False})
    assert len(steps) == 15 * 2 * 4  # all but the first of 16 rollouts, two updates each


@pytest.mark.parametrize(("interval", "lags"), [(300, True), (250, False)])
def test_the_target_waits_for_its_interval(interval, lags):
    run = train(case("plain").on(Drift), algorithm={"target_every_steps": interval})
    assert lags != any(name.startswith("target") for name in retrained(run.weights, run.initial))


def test_rewards_are_clipped_and_scaled_for_learning_and_logged_raw():
    run = train(case("plain").on(Probe), algorithm={"reward_clip": 0.5, "reward_scale": 4})
    assert set(run.algorithm.replay.sample(20).reward.tolist()) == {2}
    assert {x for _, x in run.logged("train/return")} == {3}


def test_stored_rewards_cannot_change_their_meaning_on_resume():
    path = train(case("plain").on(Probe), stop_at=0).result.last_checkpoint
    with pytest.raises(InputError, match="reward_scale cannot change on resume"):
        train(resume=path, algorithm={"reward_scale": 0.1})


def test_a_run_saved_without_its_buffer_refills_it_before_learning():
    config = case("double").on(Drift), {"algorithm": {"save_buffer": False}}
    stopped = train(*config, stop_at=100)
    waited = train(resume=stopped.result.last_checkpoint, stop_at=0)
    assert len(waited.algorithm.replay) == 16
    assert retrained(waited.weights, stopped.weights) == []
    assert retrained(train(resume=waited.result.last_checkpoint).weights, stopped.weights)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"algorithm": {"buffer_size": 10**13}}, r"needs .* GB.*lower algorithm.buffer_size"),
        ({"algorithm": {"variant": "bootstraped"}}, "did you mean 'bootstrapped'"),
        ({"algorithm": {"mask_probability": 0}}, "mask_probability must be"),
        ({"network": {"shared": True}}, "network.shared configures a critic"),
        ({"network": {"kind": "lstm"}}, "network.kind.*memory"),
    ],
)
def test_what_cannot_work_is_refused_by_key(section, message):
    with pytest.raises(InputError, match=message):
        train(case("plain").on(Probe), section)


class Lottery(gym.Env):
    """One step, which pays 3 on every fourth call."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)
    calls = 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.calls += 1
        return 0, 3.0 * (self.calls % 4 == 0), True, False, {}


def test_q_is_the_expected_reward_when_rewards_are_rare():
    dqn = DQN(Lottery, 4000, lr_schedule="linear", learning_starts=200, eval={"episodes": 0})
    Trainer(logger=False, enable_checkpointing=False, max_epochs=1).fit(dqn)
    value = dqn.policy.values(torch.ones(1, 1))
    assert value.item() == pytest.approx(3 / 4, abs=0.1)  # the Huber loss would give 1 / 3
