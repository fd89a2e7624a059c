"""Relabelled transitions, against a plain loop over the steps that were stored."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from lightning_rl.data.replay.hindsight import HindsightBuffer
from tests.data.test_replay import rollout, through_a_file

pytestmark = pytest.mark.quick

GAMMA, NEAR = 0.9, 1
REAL_GOAL = -10


def rules(can_terminate):
    def is_near(achieved, desired, info):
        return abs(achieved - desired)[:, 0] <= NEAR

    return SimpleNamespace(
        layout=SimpleNamespace(achieved=slice(0, 1), desired=slice(1, 2)),
        info_size=0,
        can_terminate=can_terminate,
        terminated=is_near,
        reward=lambda achieved, desired, info: (achieved - desired)[:, 0] - 1,
    )


def steps(first, ages, terminated=False):
    """Step t of an env goes from `1000 * env + t` to one more, and is paid 7."""
    t, env = np.indices(ages.shape)
    place = np.float32(1000 * env + first + t)
    now, later = (np.stack([x, np.full_like(x, REAL_GOAL)], -1) for x in (place, place + 1))
    return rollout(now, later, np.full(ages.shape, 7), ages, terminated)


@pytest.mark.parametrize("seed", range(24))
def test_relabelled_windows_match_a_plain_loop_however_the_ring_has_wrapped(seed):
    random = np.random.default_rng(seed)
    envs, rows, n = random.integers(1, [4, 14, 5]).tolist()
    sizes, can_terminate = random.integers(1, 20, 5), seed % 2 == 1
    ends = random.random((sizes.sum(), envs)) < random.choice([0.02, 0.3, 0.9], envs)
    crashes = ends & (random.random(ends.shape) < 0.5)
    ages = np.vstack([np.zeros(envs, int), 1 - ends[:-1]])
    options = {"rules": rules(can_terminate), "gamma": GAMMA, "seed": seed, "n_step": n}
    options["priority_exponent"] = 0.6 if seed % 3 == 0 else None
    buffer = HindsightBuffer(envs * rows, envs, ratio=1.0, **options)
    for first, size in zip(sizes.cumsum() - sizes, sizes, strict=True):
        buffer.add(steps(first, ages[first : first + size], crashes[first : first + size]))
    restored = HindsightBuffer(envs * rows, envs, ratio=1.0, **options)
    restored.load_state_dict(through_a_file(buffer.state_dict())[0])

    expected = set()
    for env in range(envs):
        for t in range(len(ends))[-rows:]:
            last = next(i for i in range(t, len(ends)) if ends[i, env] or i == len(ends) - 1)
            for future in range(t, last + 1):
                reward, discount = 0.0, 1.0
                for i in range(t, min(t + n, future + 1)):
                    reward, discount = reward + discount * (i - future - 1), discount * GAMMA
                    if crashes[i, env] or (can_terminate and future - i <= NEAR):
                        discount = 0.0
                        break
                place, goal = 1000 * env, 1000 * env + future + 1
                expected.add((place + t, goal, place + i + 1, goal, reward, discount))

    batch = buffer.sample(6000)
    found = np.column_stack([batch.observation, batch.next_observation, *batch[2:4]])
    assert np.unique(found, axis=0) == pytest.approx(np.array(sorted(expected)), abs=1e-4)
    assert restored.sample(6000).observation.equal(batch.observation)


def test_four_in_five_get_a_goal_drawn_evenly_from_their_future_and_the_store_is_untouched():
    buffer = HindsightBuffer(8, 1, rules=rules(False), gamma=GAMMA, seed=0)
    buffer.add(steps(0, np.arange(4)[:, None]))
    for _ in range(2):
        batch = buffer.batch(np.zeros(20_000, int))
        shares = {x: n / 20_000 for x, n in Counter(batch.observation[:, 1].tolist()).items()}
        assert shares == pytest.approx(dict.fromkeys([REAL_GOAL, 1, 2, 3, 4], 0.2), abs=0.015)
        assert (batch.reward[batch.observation[:, 1] == REAL_GOAL] == 7).all()


def test_an_ending_that_the_real_goal_explains_does_not_stand_under_another():
    strays = rules(True)
    strays.terminated = lambda achieved, desired, info: abs(achieved - desired)[:, 0] > 5
    buffer = HindsightBuffer(8, 1, rules=strays, ratio=1.0, gamma=GAMMA, seed=0)
    buffer.add(steps(0, np.zeros((1, 1), int), terminated=True))
    assert buffer.sample(1).discount.item() == pytest.approx(GAMMA)
