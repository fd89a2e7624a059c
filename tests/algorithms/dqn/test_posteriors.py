"""What the randomised variants sample, against the closed-form posterior of a linear problem."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from lightning_rl import InputError
from lightning_rl.algorithms import DQN
from tests.conformance.cases.dqn import case
from tests.support.envs import Drift
from tests.support.runs import differing, train, train_on

# Each problem's rows, and what each pays. Of the table's 600 states, a third are seen four times,
# a third once and a third never.
LINE = np.float32([[1, 0.5], [1, 1], [-0.5, 0], [0.5, 1], [2, 1.5], [0, -0.5]])
TABLE = np.eye(600, dtype=np.float32)[[*range(200)] * 4 + [*range(200, 400)]]
PROBLEMS = {"line": (LINE, [1, 2, -1, 1.5, 3, 0]), "table": (TABLE, [1] * len(TABLE))}
VISITS = (4, 1, 0)


class Regression(gym.Env):
    """Shows a problem's rows in turn, one an episode, and has one action."""

    action_space = gym.spaces.Discrete(1)

    def __init__(self, problem):
        self.rows, self.rewards = PROBLEMS[problem]
        self.observation_space = gym.spaces.Box(-2, 2, self.rows.shape[1:])
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.rows[self.steps % len(self.rows)], {}

    def step(self, action):
        row, self.steps = self.steps % len(self.rows), self.steps + 1
        return self.rows[row], self.rewards[row], True, False, {}


def fitted(problem, passes=1, **settings):
    """The policy after a fit to each of `passes` showings of every row."""
    count = len(PROBLEMS[problem][0])
    common = {"name": "dqn", "loss": "squared", "max_grad_norm": None, "learning_starts": 0}
    return train(
        total_steps=passes * count,
        env={"id": f"{__name__}:Regression", "kwargs": {"problem": problem}, "num_envs": 1},
        network={"hidden": [], "normalize_observations": False},
        algorithm=common | {"normalize_rewards": False, "rollout_steps": count} | settings,
    ).algorithm.policy


def table_of(policy):
    """Values `[visits, member, state]`."""
    return policy.values(torch.eye(600)).detach().view(-1, 3, 200).transpose(0, 1)


@pytest.mark.parametrize("passes", [1, 2])
def test_phe_members_are_samples_of_the_posterior_however_much_data_there_is(passes):
    sigma, penalty = 0.5, 2.0
    policy = fitted(
        "line",
        passes,
        variant="phe",
        members=800,
        summed_loss=True,
        reward_noise=sigma,
        weight_penalty=penalty,
        weight_noise=sigma / penalty**0.5,
        redraw_every_steps=6,
        lr=0.04,
        updates_per_rollout=150,
        batch_size=64,
    )
    x = np.tile(np.c_[LINE, np.ones(6)], (passes, 1))
    precision = x.T @ x + penalty * np.eye(3)
    mean = np.linalg.solve(precision, x.T @ np.tile(PROBLEMS["line"][1], passes))
    readout = policy.q.readout
    samples = torch.cat([readout.weight, readout.bias], 1)[..., 0].detach().numpy()
    whitened = (samples - mean) @ np.linalg.cholesky(precision) / sigma
    assert whitened.mean(0) == pytest.approx(np.zeros(3), abs=0.25)
    assert np.cov(whitened.T) == pytest.approx(np.eye(3), abs=0.2)


def test_langevin_samples_the_posterior_of_states_seen_often_once_and_never():
    s, decay = 0.5, 1.0
    policy = fitted(
        "table",
        variant="langevin",
        one_hot=True,
        summed_loss=True,
        sgld_s=s,
        sgld_decay=decay,
        sgld_steps=1,
        lr=0.004,
        updates_per_rollout=500,
        batch_size=1024,
    )
    for visits, values in zip(VISITS, table_of(policy), strict=True):
        precision = 2 * visits + decay  # of exp(-(sum of squared errors + decay w^2 / 2) / s^2)
        spread = s / precision**0.5
        assert values.mean() == pytest.approx(2 * visits / precision, abs=0.3 * spread)
        assert values.std() == pytest.approx(spread, rel=0.2)


def test_bootstrapped_members_agree_on_what_was_seen_and_keep_the_prior_elsewhere():
    policy = fitted(
        "table",
        variant="bootstrapped",
        one_hot=True,
        prior_scale=0.5,
        mask_probability=1,
        lr=0.1,
        updates_per_rollout=150,
        batch_size=1024,
    )
    often, once, never = table_of(policy)
    assert (torch.cat([often, once]) - 1).abs().mean() < 0.01
    assert (never.mean(), never.std()) == pytest.approx((0, 0.5), abs=0.04)


@pytest.mark.parametrize("hidden", [[], [32]])
def test_a_members_prior_tells_one_hot_states_apart(hidden):
    env = {"id": "lightning_rl/DeepSea-v0", "kwargs": {"size": 10}}
    network = {"hidden": hidden, "normalize_observations": False}
    policy = DQN(env, variant="bootstrapped", members=200, network=network).policy
    values = policy.values(torch.eye(100))[..., 0, 0].detach()
    # The share of the variance that is not common to all states. ReLUs leave 1 - 1 / pi of it, and
    # random biases left a half of a table's and a thirtieth of this network's.
    share = values.var(1).mean() / values.var()
    assert share == pytest.approx(1 - 1 / np.pi if hidden else 1, abs=0.12)


def test_phe_draws_all_its_noise_anew_for_each_fit_and_not_within_one():
    def noise(steps):
        settings = {"redraw_every_steps": 64, "buffer_size": 200}
        dqn = train(case("phe").on(Drift), algorithm=settings, total_steps=steps).algorithm
        return dqn.variant.xi, dqn.replay.batch(np.arange(48)).extras["reward_noise"].flatten()

    for early, late, next_fit in zip(noise(64), noise(112), noise(128), strict=True):
        assert torch.equal(early, late)
        assert abs(np.corrcoef(late, next_fit)[0, 1]) < 0.25
        assert next_fit.std() == pytest.approx(0.01, rel=0.2)


def test_a_new_weight_noise_is_drawn_or_refused():
    config = case("phe").on(Drift), {"total_steps": 16}
    path, louder = train(*config).result.last_checkpoint, {"weight_noise": 1.0}
    with pytest.raises(InputError, match="weight_noise cannot change"):
        train(resume=path, total_steps=32, algorithm=louder)
    tuned = train(*config, init_from=path, algorithm=louder)
    assert tuned.weights["variant.xi"].std() == pytest.approx(1, rel=0.2)


SUMMED = {"summed_loss": True, "redraw_every_steps": 48, "sgld_decay": 0.1}


@pytest.mark.parametrize("variant", ["phe", "langevin"])
def test_two_ranks_sum_over_both_buffers_stay_equal_and_resume_exactly(variant):
    config = case(variant).on(Drift), {"algorithm": SUMMED, "total_steps": 128}
    first, second = train_on(2, *config)
    assert first.result.fast_path == "native"
    assert differing(first.weights, second.weights) == []
    assert first.weights.get("variant.data_size", 100) == 100
    stopped = train_on(2, *config, stop_at=64)[0].result.last_checkpoint
    assert differing(train_on(2, resume=stopped)[0].weights, first.weights) == []
    with pytest.raises(InputError, match="start a new run"):
        train(resume=stopped, algorithm={"summed_loss": False})


class OwnOptimizer(DQN):
    def configure_optimizers(self):
        return torch.optim.SGD(self.policy.parameters())


def test_a_summed_langevin_loss_needs_a_prior_and_its_own_optimiser():
    with pytest.raises(InputError, match="PreconditionedSGLD, and configure_optimizers gave SGD"):
        train(case("langevin").with_class(OwnOptimizer, Drift), algorithm=SUMMED)
    with pytest.raises(InputError, match="sgld_decay must be above 0"):
        DQN(Drift, variant="langevin", sgld_decay=0)
